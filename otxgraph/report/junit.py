"""``conformance`` as JUnit XML."""

from xml.etree import ElementTree

from otxgraph.analysis.conformance import FAULTS, CaseResult, ConformanceResult
from otxgraph.report.text import printable


def junit_xml(result: ConformanceResult) -> bytes:
    """A suite per kind of case. A fault is a failure; what cannot be judged is skipped."""
    root = ElementTree.Element("testsuites", _totals("onnx", result.cases))
    env = result.environment
    facts = {"onnx": result.onnx_version, "ort": env.ort_version, "provider": env.provider}
    for kind in dict.fromkeys(case.kind for case in result.cases):
        cases = [case for case in result.cases if case.kind == kind]
        suite = ElementTree.SubElement(root, "testsuite", _totals(f"onnx.{kind}", cases))
        properties = ElementTree.SubElement(suite, "properties")
        for name, value in facts.items():
            ElementTree.SubElement(properties, "property", name=name, value=printable(value))
        for case in cases:
            _add_case(suite, case)
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))


def _totals(name: str, cases: list[CaseResult]) -> dict[str, str]:
    failures = sum(case.outcome in FAULTS for case in cases)
    passes = sum(case.outcome == "passes" for case in cases)
    return {
        "name": name,
        "tests": str(len(cases)),
        "failures": str(failures),
        "errors": "0",
        "skipped": str(len(cases) - failures - passes),
        "time": f"{sum(case.seconds for case in cases):.3f}",
    }


def _add_case(suite: ElementTree.Element, case: CaseResult) -> None:
    element = ElementTree.SubElement(
        suite,
        "testcase",
        classname=f"onnx.{case.kind}",
        name=printable(case.name),
        time=f"{case.seconds:.3f}",
    )
    message = printable(f"{case.outcome}: {case.reason}")
    if case.outcome in FAULTS:
        lines = [f"{level}: {t.status} {t.detail}" for level, t in case.levels.items()]
        if case.culprits:
            lines.append(f"culprits: {', '.join(case.culprits)}")
        failure = ElementTree.SubElement(element, "failure", type=case.outcome, message=message)
        failure.text = "\n".join(printable(line.strip()) for line in lines)
    elif case.outcome != "passes":
        ElementTree.SubElement(element, "skipped", message=message)
