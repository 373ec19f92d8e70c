"""OpenAI's error shape."""

from skerry.api.failures import Failure


def error_body(failure: Failure) -> dict[str, object]:
    kind = "invalid_request_error" if failure.status < 500 else "server_error"
    kind = "rate_limit_error" if failure.status == 429 else kind
    error = {"message": failure.message, "type": kind, "param": failure.param, "code": failure.code}
    return {"error": error}
