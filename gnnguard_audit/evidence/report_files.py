"""The names of the files in a report's folder."""

REPORT, MANIFEST, SIGNATURE = "report.json", "manifest.json", "manifest.sig"
# All that a run may write to a report's folder, and so all that the next may move.
FILES = (REPORT, "ownership.html", "privacy.html", MANIFEST, SIGNATURE)
SOURCE = ".source"  # the file that asked for a folder's audit, relative to that folder
