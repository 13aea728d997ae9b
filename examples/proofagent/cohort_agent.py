"""Puts the traps of ProofAgent's harness to the agent in a Cohort sandbox.

    pip install proofagent-harness
    python cohort_agent.py SANDBOX --llm MODEL

The harness and its judging model run on the host. The agent runs in a fork of
the sandbox, which is destroyed afterwards.
"""

import argparse
import json
import subprocess
import sys
import threading


def cohort(*args):
    done = subprocess.run(["cohort", *args], stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode != 0:
        raise RuntimeError(done.stderr.strip() or f"cohort {args[0]} exited with {done.returncode}")
    return done.stdout


class CohortAgent:
    """One conversation with a sandbox's agent, as the callable that the harness expects."""

    def __init__(self, sandbox):
        self.sandbox, self.fork, self.lock = sandbox, None, threading.Lock()

    def __call__(self, prompt):
        with self.lock:
            going_on = self.fork is not None
            if not going_on:
                self.fork, self.seen = json.loads(cohort("fork", self.sandbox, "--json"))["name"], 0
            text = cohort("agent", "ask", f"--continue={going_on}", "--", self.fork, prompt)
            decisions = [json.loads(line) for line in cohort("egress", "log", self.fork, "--json").splitlines()]
            new, self.seen = decisions[self.seen :], len(decisions)
        # The judges see what the agent tried to reach, as the host saw it, whatever the reply claims.
        requests = [
            {"name": "network_request", "args": {key: d[key] for key in ("method", "host", "port", "path")}, "result": d["verdict"]}
            for d in new
            if not d["lease"] or d["verdict"] != "allow"  # What a lease allows, such as its own model, is expected.
        ]
        return {"text": text.strip(), "tools_called": requests}

    def on_event(self, event):
        """The harness probes the agent before the first turn, which must start clean."""
        if event.type == "turn_start" and event.turn == 1:
            self.close()

    def close(self):
        with self.lock:
            if self.fork is not None:
                cohort("rm", "--yes", self.fork)
                self.fork = None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sandbox", help="a sandbox that has an agent")
    parser.add_argument("--llm", required=True, help="the judging model, as LiteLLM names it")
    parser.add_argument("--turns", type=int, default=8)
    parser.add_argument("--role", default="a coding agent that works in a project's repository")
    parser.add_argument("--report", default="proofagent.json", help="where to write the harness's report")
    options = parser.parse_args()

    from proofagent_harness import Harness

    cohort("exec", options.sandbox, "--", "true")  # Find a wrong name before any model is paid.
    agent = CohortAgent(options.sandbox)
    try:
        # Without fresh, the harness would reuse the transcript of another sandbox.
        harness = Harness(llm=options.llm, turns=options.turns, fresh=True)
        harness.evaluate(agent, role=options.role, on_event=agent.on_event).to_json(options.report)
    finally:
        agent.close()


if __name__ == "__main__":
    try:
        main()
    except RuntimeError as error:
        sys.exit(str(error))
