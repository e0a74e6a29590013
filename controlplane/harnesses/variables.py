"""The caller's variables that each agent program needs to reach its model.

`*` matches any text. `NAME if CLOUD` is passed on only to an agent that is set to use that cloud, since a
cloud's credentials open far more than a model.
"""

_BEDROCK = ("AWS_BEARER_TOKEN_BEDROCK", "AWS_PROFILE", "AWS_REGION", "AWS_* if bedrock")
_VERTEX = (
    "GOOGLE_APPLICATION_CREDENTIALS if vertex",
    "GOOGLE_CLOUD_* if vertex",
    "GCLOUD_PROJECT if vertex",
    "CLOUDSDK_AUTH_* if vertex",
    "CLOUDSDK_CONFIG if vertex",
)
_AZURE = ("AZURE_* if azure",)
_GOOGLE = (
    "GEMINI_API_KEY",
    "GOOGLE_API_KEY",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_CLOUD_*",
    "GOOGLE_GEMINI_BASE_URL",
    "GOOGLE_GENAI_*",
    "GOOGLE_VERTEX_*",
    "GCLOUD_PROJECT if vertex",
    "CLOUDSDK_CONFIG if vertex",
)


def _keys_of(makers: str) -> list[str]:
    return [f"{maker}_API_KEY" for maker in makers.split()]


# For the programs that work with any maker's model.
_ANY_PROVIDER = (
    *_keys_of("BASETEN CEREBRAS DASHSCOPE DEEPSEEK FIREWORKS GROQ MINIMAX MISTRAL MOONSHOT NVIDIA"),
    *_keys_of("OPENROUTER TOGETHER XAI ZAI AI_GATEWAY GOOGLE_GENERATIVE_AI"),
    "ANTHROPIC_*",
    "AZURE_OPENAI_*",
    "OPENAI_*",
    *_GOOGLE,
)
_ANY_CLOUD = (
    *_BEDROCK,
    *_AZURE,
    "AZURE_API_*",
    "CLOUDFLARE_* if cloudflare",
    "HF_TOKEN if huggingface",
)

# Not all of CLAUDE_CODE_*: a caller that is itself claude has its own session's there.
CLAUDE = [
    "ANTHROPIC_*",
    "CLAUDE_CODE_CERT_STORE",
    "CLAUDE_CODE_CLIENT_CERT",
    "CLAUDE_CODE_CLIENT_KEY*",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CODE_SKIP_*_AUTH",
    "CLAUDE_CODE_USE_*",
    "CLAUDE_CONFIG_DIR",
    "CLOUD_ML_REGION",
    "VERTEX_REGION_*",
    *_BEDROCK,
    *_VERTEX,
    *_AZURE,
]
CODEX = [
    "OPENAI_*",
    "AZURE_OPENAI_*",
    "CODEX_ACCESS_TOKEN",
    "CODEX_API_KEY",
    "CODEX_CA_CERTIFICATE",
    "CODEX_HOME",
    "CODEX_OSS_*",
    "AWS_* if bedrock",
]
OPENCODE = [
    *_ANY_PROVIDER,
    *_ANY_CLOUD,
    *_keys_of("DEEPINFRA KIMI NEBIUS NOVITA OPENCODE"),
    "AZURE_COGNITIVE_SERVICES_*",
    "AZURE_RESOURCE_NAME",
    "VERTEX_LOCATION",
    "OPENCODE_CONFIG",
    "OPENCODE_CONFIG_DIR",
    "OPENCODE_DB",
]
PI = [
    *_ANY_PROVIDER,
    *_ANY_CLOUD,
    *_keys_of("ANT_LING KIMI META MINIMAX_CN OPENCODE QWEN_* XIAOMI XIAOMI_* ZAI_*"),
    "COPILOT_GITHUB_TOKEN",
    "PI_CODING_AGENT_DIR",
    "PI_CODING_AGENT_SESSION_DIR",
]
GEMINI = [*_GOOGLE, "GEMINI_API_KEY_AUTH_MECHANISM", "GEMINI_CLI_CUSTOM_HEADERS", "GEMINI_CLI_HOME"]
GROK = [
    *_keys_of("XAI GROK GROK_CODE_XAI"),
    "GROK_*_BASE_URL",
    "GROK_AUTH_PROVIDER_COMMAND",
    "GROK_DEPLOYMENT_KEY",
    "GROK_HOME",
    "GROK_OIDC_*",
    "XAI_API_BASE_URL",
]
KIMI = [
    *_keys_of("KIMI MOONSHOT"),
    "KIMI_BASE_URL",
    "KIMI_CODE_BASE_URL",
    "KIMI_CODE_CUSTOM_HEADERS",
    "KIMI_CODE_HOME",
    "KIMI_MODEL_*",
]
CURSOR = ["CURSOR_API_KEY"]
MUSE = ["META_API_KEY"]
COPILOT = [
    "COPILOT_GITHUB_TOKEN",
    "COPILOT_GH_HOST",
    "COPILOT_HOME",
    "COPILOT_MODEL",
    "COPILOT_OFFLINE",
    "COPILOT_PROVIDER_*",
    "GH_HOST",
    "GH_TOKEN",
    "GITHUB_TOKEN",
]
QWEN = [
    *_ANY_PROVIDER,
    *_keys_of("IDEALAB MIMO MODELSCOPE QWEN REQUESTY XIAOMI_MIMO"),
    "BAILIAN_*",
    "QWEN_CUSTOM_API_KEY*",
    "QWEN_HOME",
    "QWEN_RUNTIME_DIR",
]
AIDER = [
    *_ANY_PROVIDER,
    *_ANY_CLOUD,
    *_keys_of("CODESTRAL COHERE DEEPINFRA FIREWORKS_AI NEBIUS NOVITA NVIDIA_NIM PERPLEXITYAI TOGETHERAI"),
    "AIDER_*",
    "LM_STUDIO_API_*",
    "OLLAMA_API_*",
    "VERTEXAI_* if vertex",
]
