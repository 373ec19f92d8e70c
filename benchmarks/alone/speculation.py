"""Speculation on against off, on replies that repeat their prompt and on replies that don't."""

from benchmarks.client import Answer
from benchmarks.results import Duel, Speculation
from benchmarks.server import Server, warmed_up
from benchmarks.sitting import Sitting, note
from benchmarks.workloads import WORKLOADS

_TEXT = (
    "The ferry leaves the harbour at seven each morning and calls at three islands before noon. "
    "On the first there is a lighthouse, a school with nine pupils, and a shop that also serves "
    "as the post office. The second is home to seals and a warden who counts them every spring. "
    "Passengers for the third island should bring warm clothes, because the pier is a mile from "
    "the village and there is no bus. In winter the timetable depends on the weather, so ring the "
    "office before you set out. Bicycles travel free, but dogs must be kept on a lead."
)
_CODE = """def summarise(orders, tax_rate):
    total = 0
    count = 0
    largest = None
    for order in orders:
        if order["status"] == "cancelled":
            continue
        price = order["quantity"] * order["unit_price"]
        total += price * (1 + tax_rate)
        count += 1
        if largest is None or price > largest:
            largest = price
    average = total / count if count else 0
    return {"total": total, "count": count, "average": average, "largest": largest}
"""
_TASKS = {
    "copy": f"Repeat the following text exactly, word for word:\n\n{_TEXT}",
    "edit": f"Rewrite this function with type hints:\n\n```python\n{_CODE}```",
    "advice": "Give me advice for a first job interview.",
    "explanation": "Explain how vaccines work.",
    "history": "What caused the fall of the Roman Empire?",
}
_MOST_TOKENS = 200


def measure(sitting: Sitting) -> None:
    skerry, workload = sitting.skerry, WORKLOADS["decode"]
    sitting.results.speculation = {}
    with (
        warmed_up(skerry.engine("text"), workload) as on,
        warmed_up(skerry.engine("text", "--no-speculate"), workload) as off,
    ):
        for task, question in _TASKS.items():
            seconds: list[list[float]] = [[], []]
            texts = set()
            for _, side in sitting.turns(2):
                answer = _ask((on, off)[side], question)
                # Later rounds find the prompt in the cache, so reading it is left out of all.
                seconds[side].append(answer.finished - answer.pieces[0][0])
                texts.add(answer.text)
            if len(texts) > 1:
                raise SystemExit(f"speculation changed the reply for {task}: {texts}")
            result = Speculation(answer.new_tokens, Duel(*seconds))
            note(f"speculation: {task}: {result.seconds.ratio:.2f}x")
            sitting.results.speculation[task] = result


def _ask(server: Server, question: str) -> Answer:
    messages = [{"role": "user", "content": question}]
    body = {"messages": messages, "max_tokens": _MOST_TOKENS, "temperature": 0}
    with server.turn():
        (stream,) = server.start_all("/v1/chat/completions", [body])
        return stream.answer()
