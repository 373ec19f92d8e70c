# For type checkers, which can't follow the names that __init__.py loads on first use.
from skerry.errors import EngineError, ModelError, RequestError, SkerryError
from skerry.python_api.model import Model, Reply

__all__ = ["EngineError", "Model", "ModelError", "Reply", "RequestError", "SkerryError"]
