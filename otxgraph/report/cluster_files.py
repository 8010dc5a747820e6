"""The text files of ``otxgraph clusters -o DIR``."""

import json
from pathlib import Path

from otxgraph.analysis.clusters import ClustersResult
from otxgraph.common.files import write_together


def write_cluster_files(result: ClustersResult, directory: Path) -> list[Path]:
    """Write both files. Names are written as JSON, so that any name can be read back."""
    order = "".join(f"{json.dumps(group)}\n" for group in result.groups)
    blocks = []
    for cluster in result.clusters:
        lines = [f"anchor: {json.dumps(cluster.anchor)}"]
        for key in ("op", "elementwise", "nodes", "epilogue", "side_inputs"):
            lines.append(f"  {key}: {json.dumps(getattr(cluster, key))}")
        lines += [f"  previous: {json.dumps(path)}" for path in cluster.previous_paths]
        lines += [f"  following: {json.dumps(path)}" for path in cluster.following_paths]
        blocks.append("\n".join(lines) + "\n")
    files = {"grouped_execution_order.txt": order, "matmul_related_nodes.txt": "\n".join(blocks)}
    return write_together(directory, files)
