"""How routes reach a model."""

from skerry.chat.model import ChatModel


class Registry:
    def __init__(self, model: ChatModel) -> None:
        self.models = (model,)

    def find(self, name: str | None) -> ChatModel:
        """With one model served, any name reaches it: clients often have theirs built in."""
        return self.models[0]
