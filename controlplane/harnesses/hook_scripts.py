"""The programs that hooks run. Each prints nothing, always succeeds, and appends one line of JSON."""

from __future__ import annotations

import json
import shlex
from pathlib import Path

from controlplane.harnesses.harness import QUIT_SECONDS, SET_BACK

REPORTER = "report.sh"
ON_QUIT = "quit.sh"
#: A file beside them, which is there while we press keys ourselves.
PRESSING = "pressing"
#: Another, which is there until a program that has `STARTED` among its hooks has got that far.
STARTING = "starting"


def reporter(signals: Path) -> str:
    """The script behind every command hook. It takes a signal and a launch, and the event on its input."""
    return _REPORTER.replace("@SIGNALS@", shlex.quote(str(signals)))


def on_quit(report: str, folder: Path) -> str:
    """The script that the pane's shell runs if the agent exits with status 0. `report` is a command."""
    return f"folder={shlex.quote(str(folder))}\n" + _ON_QUIT.replace("@REPORT@", report)


def appending(signals: Path, launch: str) -> str:
    """The `report` function that `OPENCODE` and `PI` call."""
    return _APPENDING.replace("@SITE@", json.dumps({"signals": str(signals), "launch": launch}))


# An event also holds prompts and replies, which are not kept. In a JSON string every quote is escaped, so
# no text can pass for one of these keys.
_REPORTER = r"""exec >/dev/null 2>&1
export LC_ALL=C PATH="/usr/bin:/bin:$PATH"
signals=@SIGNALS@
keys='session_?[iI]d|transcript_?[pP]ath|agent_id|source|error|notification_type'
string='"([^"\\]|\\.)*"'
facts=$(tr -d '\n' |
  grep -oE -e "\"($keys)\": ?$string" -e '"resets_at": ?[0-9]+' -e '"background_tasks": ?\[ *\{' |
  sed 's/^"background_tasks".*/"background":true/' | head -n 12 | tr '\n' ,)
# A tool's end matters only as the end of a question.
[ "$1" != continued ] || tail -n 1 "$signals" | grep -q '^{"signal":"asked"' || exit 0
printf '{"signal":"%s",%s"at":"%s","launch":"%s","version":1}\n' \
  "$1" "$facts" "$(date +%s.%N)" "$2" >>"$signals"
exit 0
"""

# Some agents also exit with 0 on the SIGTERM of a shutdown. Only a user presses keys just before.
# Other input is given an older stamp. Until then a file says so; one that a killed process left goes stale.
_ON_QUIT = f"""\
exec 2>/dev/null
export PATH="/usr/bin:/bin:$PATH"
[ -z "$(find "$folder/{PRESSING}" "$folder/{STARTING}" -mmin -2)" ] || exit 0
terminal=$(tty) && typed=$(stat -c %X "$terminal" || stat -f %a "$terminal") || exit 0
[ $(($(date +%s) - typed)) -gt {QUIT_SECONDS} ] || @REPORT@ </dev/null
"""

_APPENDING = """\
// Reports this agent's turns. fm-controlplane replaces it at every launch.
import { appendFileSync } from "node:fs";

const site = @SITE@;
// A copy of the agent that one of its tools starts may inherit this file, and must stay silent.
const mark = `FM_REPORTER_${site.launch.replaceAll(".", "_")}`;
process.env[mark] ??= String(process.pid);
const report = async (signal, event, facts) => {
  if (signal === "step" || process.env[mark] !== String(process.pid)) return;
  const line = { signal, ...facts, at: Date.now() / 1000, launch: site.launch, version: 1 };
  try {
    appendFileSync(site.signals, `${JSON.stringify(line)}\\n`);
  } catch {}
};

"""

# A program reads the terminal's replies to its own queries as it starts, which may be after its launch ends.
STARTED = f"""\
import {{ fstatSync, futimesSync, rmSync }} from "node:fs";
import {{ isatty }} from "node:tty";

try {{
  if (process.env[mark] === String(process.pid) && isatty(0)) {{
    futimesSync(0, Date.now() / 1000 - {SET_BACK}, fstatSync(0).mtimeMs / 1000);
    rmSync(new URL("{STARTING}", import.meta.url));
  }}
}} catch {{}}

"""

# Both call `report(signal, event, facts)`. The signal `step` is the end of any part of a turn.
OPENCODE = """\
export const FmTurns = async () => {
  // Only the conversation that began the turn may end it; a subagent has one of its own.
  let leader, last, failure, retrying;
  const tell = async (signal, event, facts) => {
    if (signal === last && signal !== "limited") return;
    last = signal;
    await report(signal, event, { session_id: leader, ...facts });
  };
  const isLimit = (text) => /rate.?limit|usage.?limit|too many requests|quota/i.test(text ?? "");
  return {
    async event({ event: { type, properties } }) {
      const status = type === "session.idle" ? "idle" : type === "session.status" && properties.status?.type;
      if (status === "busy" || status === "retry") leader ??= properties.sessionID;
      const leads = leader !== undefined && leader === properties?.sessionID;
      if (leader !== undefined && /^(permission|question)\\.(asked|replied|rejected)$/.test(type)) {
        await tell(type.endsWith("asked") ? "asked" : "continued", type);
      } else if (leads && type === "session.error") {
        failure = properties.error;
      } else if (leads && status === "retry" && isLimit(properties.status.message)) {
        retrying = true;
        await tell("limited", "session-retry", { resets_at: properties.status.next / 1000 });
      } else if (leads && (status === "busy" || status === "retry")) {
        retrying = status === "retry";
        if (last !== "asked" && last !== "continued") await tell("began", `session-${status}`);
      } else if (leads && status === "idle") {
        const aborted = failure ? failure.name === "MessageAbortedError" : retrying;
        const signal = aborted ? "interrupted" : failure ? "failed" : "ended";
        const facts = { error: isLimit(failure?.data?.message) ? "rate_limit" : undefined };
        const told = tell(signal, type === "session.idle" ? "session-idle" : "session-status-idle", facts);
        leader = last = failure = retrying = undefined;
        await told;
      }
      if (type === "session.idle") await report("step", "session-idle");
    },
  };
};
"""

PI = """\
export default function (pi) {
  let reply;
  const about = (context) => ({
    session_id: context?.sessionManager?.getSessionId?.(),
    transcript_path: context?.sessionManager?.getSessionFile?.(),
  });
  pi.on("session_start", (_, context) => report("opened", "session-start", about(context)));
  pi.on("agent_start", (_, context) => report("began", "agent-start", about(context)));
  pi.on("ui_prompt_start", (_, context) => context?.isIdle?.() || report("asked", "ui", about(context)));
  pi.on("ui_prompt_end", (_, context) => context?.isIdle?.() || report("continued", "ui", about(context)));
  pi.on("turn_end", (event) => {
    reply = event?.message;
    return report("step", "turn-end");
  });
  pi.on("agent_settled", async (_, context) => {
    if (context?.isIdle?.() === false) return;
    const signal = { error: "failed", aborted: "interrupted" }[reply?.stopReason] ?? "ended";
    const limited = /\\b429\\b|rate.?limit|usage.?limit|quota/i.test(reply?.errorMessage ?? "");
    await report(signal, "agent-settled", { ...about(context), error: limited ? "rate_limit" : undefined });
  });
}
"""
