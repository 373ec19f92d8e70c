"""A request that is turned away for how it came, not for what its fields say."""

from collections.abc import Mapping

from skerry.errors import SkerryError


class Refusal(SkerryError):
    def __init__(
        self, status: int, message: str, code: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = headers
