"""`skerry plan`"""

import asyncio

from skerry.cli import model_options as shared
from skerry.engine.plan import Plan, megabytes
from skerry.options import ModelOptions


def plan(
    model: shared.ModelArgument = None,
    model_option: shared.ModelOption = None,
    ctx_size: shared.CtxSizeOption = None,
    threads: shared.ThreadsOption = None,
    memory_limit: shared.MemoryLimitOption = None,
    quantize: shared.QuantizeOption = "auto",
    device: shared.DeviceOption = "auto",
) -> None:
    """Show the memory that serving a model takes, and whether it fits."""
    import skerry.api.server  # noqa: F401  (the front is measured as it is when it serves)
    from skerry.chat.loading import plan_model

    name = shared.chosen_model(model, model_option)
    options = ModelOptions(
        ctx_size=ctx_size,
        threads=threads,
        memory_limit=memory_limit,
        quantize=quantize,
        device=device,
    )
    planned = asyncio.run(plan_model(name, options))
    print(_table(planned.plan))
    print(f"\n{name} fits, with a context window of {planned.plan.context_length:,} tokens.")
    print(f"A request's body can be up to {megabytes(planned.max_body_bytes)}.")
    if planned.largest_image_pixels:
        print(f"An image can be up to {planned.largest_image_pixels // 10**6} megapixels.")


def _table(plan: Plan) -> str:
    parts = {
        "Front process": plan.front,
        "Worker process": plan.worker,
        "Weights": plan.weights,
        "Loading and the largest step": plan.working,
        "Requests and images under way": plan.requests,
        f"KV pages ({plan.pages:,})": plan.pages * plan.page_bytes,
        "Encoder cache": plan.encoder_cache,
        "Total": plan.total,
        "Memory limit" if plan.limited else "Free memory": plan.budget,
    }
    return "\n".join(f"{name:<32}{megabytes(size):>10}" for name, size in parts.items() if size)
