"""List prices, from the data that `genai-prices` ships. Nothing here uses the network."""

from __future__ import annotations

import contextlib
import re
import time
from datetime import UTC, datetime

from controlplane.harnesses.harness import Harness
from controlplane.transcripts.formats import KNOWN
from controlplane.transcripts.values import Receipt, Tokens

# A maker's own program turns these into the name of one of the maker's models.
_ALIASES = {
    "claude": r"(default|best|sonnet|opus|opusplan|haiku|fable)(\[\w+\])?",
    "codex": r"default",
    "gemini": r"default|auto|pro|flash|flash-lite",
}
# They run an open model on the user's own machine, so its maker's price does not apply.
_LOCAL = r"ollama.*|lm.?studio|llama.?cpp|vllm|oss|local.*"
_PROVIDERS = {"amazon-bedrock": "aws", "xai": "x-ai"}


def cost_of(receipt: Receipt) -> float | None:
    """In US dollars, or None if the model has no known price."""
    if re.fullmatch(_LOCAL, receipt.provider, re.IGNORECASE):
        return None
    import genai_prices

    tokens = receipt.tokens
    usage = genai_prices.Usage(
        input_tokens=tokens.input + tokens.cache_read + tokens.cache_write,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
        cache_write_1h_tokens=min(receipt.cached_for_an_hour, tokens.cache_write),
        output_tokens=tokens.output,
    )
    at = datetime.fromtimestamp(receipt.at, UTC)
    # A provider of the user's own naming is unknown, so the model's maker is tried next.
    for provider in (_PROVIDERS.get(receipt.provider, receipt.provider) or None, None, "aws"):
        with contextlib.suppress(LookupError, ValueError):
            price = genai_prices.calc_price(
                usage, receipt.model, provider_id=provider, genai_request_timestamp=at
            )
            return float(price.total_price)
    return None


def can_price(harness: Harness, model: str | None) -> bool:
    """Whether a launch with this `--model`, or with none, can be expected to have a cost.

    Only the transcript tells which model a default or an alias became: see `Usage.unpriced`.
    """
    if harness.history not in KNOWN:
        return False
    model = model or "default"
    if harness.history in _ALIASES and re.fullmatch(_ALIASES[harness.history], model):
        return True
    provider = ""
    if harness.history in ("opencode", "pi") and "/" in model:
        provider, _, model = model.partition("/")
    return cost_of(Receipt("", time.time(), model, Tokens(input=1), provider)) is not None
