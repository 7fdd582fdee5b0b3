"""The errors and warnings that preparing a stream collects, so that all are shown together."""

import dataclasses
import logging
import sys

from cpl_jax.data.episode import SkippedFile, UnreadableFileError
from cpl_jax.errors import UserError, some

_log = logging.getLogger(__name__)
_MAX_LISTED_ERRORS, _MAX_LOGGED_LINES = 100, 20


@dataclasses.dataclass
class ValidationReport:
    """What is wrong with the data, and what is not used."""

    unreadable: list[str] = dataclasses.field(default_factory=list)
    """The error of each episode that cannot be used. It stops training without `data.skip_bad`."""
    errors: list[str] = dataclasses.field(default_factory=list)
    """What stops training in any case."""
    skipped_files: list[SkippedFile] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)

    def raise_errors(self, skip_bad: bool) -> None:
        """Raises one error that names everything that stops training."""
        if self.unreadable and not skip_bad:
            raise UnreadableFileError(
                some(list(dict.fromkeys(self.unreadable)), "\n", _MAX_LISTED_ERRORS)
                + "\nReplace such files, or skip them with --config.data.skip_bad=True"
            )
        if self.errors:
            raise UserError("\n".join(self.errors))

    def format_skipped_files(self, max_names: int = sys.maxsize) -> list[str]:
        """Returns a line for each reason."""
        names_by_reason: dict[str, list[str]] = {}
        for name, reason in sorted(set(self.skipped_files), key=lambda file: file[::-1]):
            names_by_reason.setdefault(reason, []).append(name)
        return [
            f"skipped, as {reason}: {some(names, most=max_names)}"
            for reason, names in names_by_reason.items()
        ]

    def log_warnings(self) -> None:
        """Logs what does not stop training."""
        for error in dict.fromkeys(self.unreadable):
            _log.warning("skipped %s", error)
        for lines in (self.format_skipped_files(max_names=5), list(dict.fromkeys(self.notes))):
            for line in lines[:_MAX_LOGGED_LINES]:
                _log.warning("%s", line)
            if (rest_count := len(lines) - _MAX_LOGGED_LINES) > 0:
                _log.warning("and %d more such warnings; `cpl-jax inspect` lists all", rest_count)
