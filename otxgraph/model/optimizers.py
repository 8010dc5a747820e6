"""ORT's optimizers by name. Transformers come from its log; only rules have to be listed."""

import difflib
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

_PASS = re.compile(r"GraphTransformer (\S+) modified: ([01])")

# ORT logs a rule only as its transformer, but disables it by its own name. Each rule is given
# with the op types that it rewrites. One missing here is credited to its transformer.
RULES: dict[str, dict[str, set[str]]] = {
    "Level1_RuleBasedTransformer": {
        "EliminateIdentity": {"Identity"},
        "EliminateSlice": {"Slice"},
        "UnsqueezeElimination": {"Unsqueeze"},
        "EliminateDropout": {"Dropout"},
        "ExpandElimination": {"Expand"},
        "CastElimination": {"Cast"},
        "CastChainElimination": {"Cast"},
        "PreShapeNodeElimination": {"Cast"},
        "NoopElimination": {"Add", "Sub", "Mul", "Div"},
        "DivMulFusion": {"Div"},
        "FuseReluClip": {"Clip"},
        "GemmSumFusion": {"Gemm", "Sum"},
        "GemmTransposeFusion": {"Gemm", "Transpose"},
        "NotWhereFusion": {"Not"},
        "ConvBNFusion": {"BatchNormalization"},
        "ConvMulFusion": {"Mul"},
        "ConvAddFusion": {"Add"},
        "Pad_Fusion": {"Pad"},
        "MatMul_BatchNormalization_Fusion": {"BatchNormalization"},
        "LabelEncoderFusion": {"LabelEncoder"},
    },
    "Level2_RuleBasedTransformer": {
        "ClipQuantRewrite": {"Clip"},
        "ReluQuantRewrite": {"Relu"},
        "GemmTransposeFusion": {"Gemm", "Transpose"},
    },
}


def did_you_mean(name: str, known: Collection[str], cutoff: float = 0.6) -> str:
    """A question that offers the known names nearest to a wrong one. Empty if none is near."""
    spelled = {each.lower(): each for each in sorted(known)}
    close = [each for each in spelled if name and each.startswith(name.lower())]
    close = close or difflib.get_close_matches(name.lower(), spelled, 1, cutoff)
    return f"Did you mean {' or '.join(spelled[each] for each in close[:3])}?" if close else ""


@dataclass(frozen=True)
class OptimizerLog:
    """Every transformer that ORT ran while creating a session, and in order those that fired."""

    ran: frozenset[str]
    fired: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "OptimizerLog":
        passes = _PASS.findall(text)
        fired = tuple(name for name, modified in passes if modified == "1")
        return cls(frozenset(name for name, _ in passes), fired)

    def beyond(self, other: "OptimizerLog") -> list[str]:
        """Transformers that fired more often here than in ``other``."""
        return list(Counter(self.fired) - Counter(other.fired))

    def after(self, name: str) -> set[str]:
        """Transformers that fired after ``name`` first did."""
        return set(self.fired[self.fired.index(name) + 1 :]) if name in self.fired else set()
