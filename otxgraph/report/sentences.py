"""The findings in words, the same in the terminal and on the page.

Every function takes a result's ``to_dict()``.
"""

from collections import Counter

from otxgraph.analysis.results.records import Record
from otxgraph.capture.misses import NO_OPTIMIZER
from otxgraph.capture.records import CPU
from otxgraph.common.units import count, duration, interval
from otxgraph.report.text import shape, tally, times

_WORTH_TRYING = 0.01
_QDQ = "QDQSelectorActionTransformer"
_BOUNDS = {"kernels": "kernels", "launches": "launches", "both": "both launches and kernels"}


def setting(result: Record) -> str:
    """Where it ran."""
    env = result["environment"]
    provider = env["provider"].removesuffix("ExecutionProvider")
    parts = [f"ONNX Runtime {env['ort_version']}"]
    if env["provider"] == CPU:
        parts.append(f"CPU ({env['cpu']})")
        if "replicates" in result:
            parts.append(count(env["threads"], "thread") if env["threads"] else "default threads")
    else:
        parts.append(f"{provider} ({env['gpu']})" if env["gpu"] else provider)
    options = env["provider_options"]
    if "use_tf32" in options:
        parts.append("TF32 " + ("on" if options["use_tf32"] == "1" else "off"))
    if options.get("enable_cuda_graph") == "1":
        parts.append("CUDA graph")
    return ", ".join(parts)


def sizes(result: Record) -> str:
    """What was fed, and above all what was guessed."""
    if result["assumed"]:
        assumed = [f"{name}={size}" for name, size in result["assumed"].items()]
        more = f" and {len(assumed) - 6} more" if len(assumed) > 6 else ""
        return f"Assumed {', '.join(assumed[:6])}{more} (set with --dim)"
    return "Inputs: " + tally((f"{i['name']} {shape(i['shape'])}" for i in result["inputs"]), 3)


def node_counts(result: Record) -> str:
    return "Nodes: " + ", ".join(f"{row['level']} {row['nodes']:,}" for row in result["levels"])


def headline(result: Record) -> str:
    total = result["total"]
    before, after = (result["levels"][index]["latency_us"] for index in (0, -1))
    if not result["rewrites"]:
        where = f" before level {result['failure']['level']}" if result["failure"] else ""
        return f"Optimization changes nothing{where}: {duration(before)} per run"
    subject = "Optimization" if total["level"] == "all" else f"Optimization up to {total['level']}"
    change = f"{duration(before)} to {duration(after)}"
    if total["verdict"] == "within_noise":
        return f"{subject} changes the time by less than the noise: {change}"
    ratio = max(before, after) / min(before, after)
    return f"{subject} makes it {ratio:.2f}x {total['verdict']}: {change}"


def failure(result: Record) -> str | None:
    failed = result["failure"]
    if not failed:
        return None
    stage = "creating the session" if failed["stage"] == "create" else "running"
    return f"Level {failed['level']} fails while {stage}: {failed['message']}."


def outputs(result: Record) -> str | None:
    """None where only the baseline's graph was run."""
    verdict, differences = result["outputs"]["verdict"], result["outputs"]["differences"]
    wrong = next((found for found in differences if not found["same"]), None)
    if wrong:
        return (
            f"Outputs change from level {wrong['level']} on: {wrong['output']}, {wrong['detail']}."
        )
    if verdict == "nondeterministic":
        return "Outputs were not compared: they vary from run to run even without optimization."
    if not differences:
        return None
    largest = max((found["max_abs"] or 0 for found in differences), default=0)
    where = "the levels that work" if verdict == "fails" else "every level"
    caveat = next((f", but hold {found['detail']}" for found in differences if found["detail"]), "")
    return f"Outputs match at {where} (largest difference {largest:.2g}){caveat}."


def device(result: Record) -> list[str]:
    """Kernels, launches, and work that the provider cannot do as the file asks."""
    first, last = result["levels"][0], result["levels"][-1]
    lines = []
    if last["bound"]:
        then = f", then {duration(last['kernel_us'])} in {last['launches']:,.0f}"
        lines.append(
            f"Kernels: {duration(first['kernel_us'])} in {first['launches']:,.0f} launches"
            f"{then if result['rewrites'] else ''}. Bound by {_BOUNDS[last['bound']]}."
        )
    if result["cpu_fallback"]:
        fallback = result["cpu_fallback"]
        lines.append(
            f"On the CPU: {tally((node['op'] for node in fallback['nodes']), 4)}, causing "
            f"{count(len(fallback['copies']), 'copy', 'copies')}."
        )
    widened = sum(
        any(step["detail"] == "to float32" for step in node["steps"])
        for node in result["lineage"]["nodes"]
    )
    if widened:
        lines.append(
            f"This provider runs {count(widened, 'float16 node')} in float32, for lack of kernels."
        )
    return lines


def cross_check(result: Record) -> str | None:
    checks = result["ablation"]
    if not checks:
        return None
    disputed = [
        f"{check['kind']} ({interval(check['low_us'], check['high_us'])})"
        for check in checks
        if not check["agree"]
    ]
    if disputed:
        return f"Ablation disagrees with the profiles on {'; '.join(disputed)}."
    return f"Ablation agrees with the profiles on {len(checks)} of {count(len(checks), 'group')}."


def headroom(result: Record) -> list[str]:
    """The most that more fusion could save, and where most of it is."""
    lines = [result["ceiling"]["sentence"]] if result["ceiling"] else []
    for cluster in result["clusters"]:
        if cluster["unfused_rank"] == 1:
            left_us = sum(each["unfused_us"] for each in result["clusters"])
            lines.append(
                f"Elementwise ops still unfused in clusters take {duration(left_us)}, most of all "
                f"around {cluster['anchor']} ({duration(cluster['unfused_us'])})."
            )
    return lines


def what_if(result: Record) -> list[str]:
    """What each ``--disable`` did."""
    lines = []
    for tried in result["what_if"]:
        subject = f"Without {' and '.join(tried['optimizers'])}"
        if tried["failure"]:
            lines.append(f"{subject} the model fails: {tried['failure']}.")
            continue
        span = f"(gain {interval(tried['low_us'], tried['high_us'])})"
        if not tried["changed"]:
            parts = [f"{subject} the graph is the same"]
        elif tried["verdict"] == "within_noise":
            parts = [f"{subject} the time changes by less than the noise {span}"]
        else:
            parts = [f"{subject} it is {duration(abs(tried['gain_us']))} {tried['verdict']} {span}"]
        for key, label in (("instead", "firing instead"), ("lost", "lost with it")):
            if tried[key]:
                parts.append(f"{label}: {', '.join(times(*pair) for pair in tried[key].items())}")
        if tried["same_outputs"] is False:
            parts.append("outputs differ from those at disable")
        lines.append("; ".join(parts) + ".")
    return lines


def missed(result: Record) -> str | None:
    """Fusions that nearly applied, those with the most time at stake first."""
    misses = [
        miss
        for miss in result["missed"]
        if miss["optimizer"] != NO_OPTIMIZER and miss["blocker"]["code"] != "provider"
    ]
    if not misses:
        return None
    sites = Counter(miss["optimizer"] for miss in misses for _ in range(miss["sites"]))
    names = ", ".join(times(name, sites[name]) for name in list(sites)[:3])
    more = f" and {len(sites) - 3} more" if len(sites) > 3 else ""
    return f"Missed: {names}{more}. `otxgraph advise` says why, and times the fixes."


def next_step(result: Record) -> str | None:
    """The most useful thing to try. The words say whether it has been tried."""
    wrong = [found["level"] for found in result["outputs"]["differences"] if not found["same"]]
    levels = [row["level"] for row in result["levels"]]
    search = "`otxgraph check` with the same flags names the optimizer at fault"
    if wrong and any(
        r["level"] == wrong[0] and _QDQ in r["optimizers"] for r in result["rewrites"]
    ):
        return (
            "Quantized kernels start at that level, and round in their own way. Judge the change "
            f"by accuracy on real data (--task, --data); {search}."
        )
    if wrong:
        return f"If that matters, stay at level {levels[levels.index(wrong[0]) - 1]}; {search}."
    if result["failure"]:
        return f"Stay at level {levels[-1]}; {search}."
    proven = [
        t for t in result["what_if"] if t["verdict"] == "faster" and t["same_outputs"] is not False
    ]
    if best := max(proven, key=lambda tried: tried["gain_us"], default=None):
        return f"To save {duration(best['gain_us'])}, as measured: {best['disable']}"
    tested = {name for tried in result["what_if"] for name in tried["optimizers"]}
    for row in result["gains"]:
        if set(row["switch"]) <= tested:
            continue
        # Disabling an optimizer also gives up whatever it gains elsewhere.
        net_us = sum(
            other["gain_us"]
            for other in result["gains"]
            if {*row["switch"]} & {*other["optimizers"]}
        )
        if -net_us > _WORTH_TRYING * result["levels"][-1]["latency_us"]:
            return (
                f"{row['kind']} costs {duration(-row['gain_us'])}. Measure the model without it: "
                f"--disable {','.join(row['switch'])}"
            )
    if result["levels"][-1]["bound"] == "launches" and result["environment"]["gpu"]:
        if result["cpu_fallback"] and result["cpu_fallback"]["copies"]:
            return "The GPU mostly waits. Try an export whose ops all have CUDA kernels."
        return "The GPU mostly waits. Try a larger batch, or --provider-option enable_cuda_graph=1."
    return None
