"""The tables of docs/tuning.md."""

from collections import defaultdict

from layout import ABSENT, ratio, table


def sweep(lines: list[dict[str, str]], name: str) -> str:
    """The speed of each setting over that of its call's baseline, which is in bold. Values are speeds, not times."""
    calls: defaultdict[tuple[str, str], dict[str, dict[str, str]]] = defaultdict(dict)
    for line in lines:
        if line["sweep"] == name:
            calls[line["call"], line["card"]][line["setting"]] = line
    if not calls:
        return "Not measured."
    settings = list(dict.fromkeys(setting for measured in calls.values() for setting in measured))

    def cells(measured: dict[str, dict[str, str]]) -> list[str]:
        (baseline,) = (line for line in measured.values() if line["baseline"] == "1")
        shown = {setting: ratio(float(line["value"]) / float(baseline["value"])) for setting, line in measured.items()}
        shown[baseline["setting"]] = "**1**"
        return [shown.get(setting, ABSENT) for setting in settings]

    return table(["call", "card", *settings], ([*call, *cells(measured)] for call, measured in calls.items()))
