"""Run one side on one case, in a process of its own: python -m speed MODULE:FUNCTION FOLDER."""

import json
import pkgutil
import sys

from .case import Case

if __name__ == "__main__":
    case = Case.load(sys.argv[2])
    report = pkgutil.resolve_name(f"speed.{sys.argv[1]}")(case)
    (case.folder / "report.json").write_text(json.dumps(report))
