"""The `recpilot NAME` command, which runs `python -m recpilot_jax.NAME`."""

import argparse
import importlib
import sys

from recpilot_jax.cli import set_up_process

COMMANDS = {
    "prepare": "turn an event log into sessions, a train/test split and an item vocabulary",
    "train": "train, test and export a model from an event log; run it again to resume",
    "update": "add a log's new events to an exported model, if a gate finds it no worse",
    "tune": "search gin settings on validation, and test the best",
    "size": "estimate a config's memory and traffic on a pod, without having the devices",
    "evaluate": "score a run against the baselines, or an exported model on your own test data",
    "compare": "compare the test metrics of several runs, with paired confidence intervals",
    "sweep": "train GRPO at several weights of a reward, and plot the reward against accuracy",
    "export": "write a run's best checkpoint as a self-contained model",
    "infer": "write recommendations, simulated sessions, scores, related items or embeddings",
    "serve": "serve an exported model's recommendations over HTTP",
    "compare_shown": "compare served models by what users did with the items that they showed",
    "report": "write each shopper a buying guide from infer's output, or run as a service",
    "feedback": "tell the report agent what a shopper then bought or viewed",
    "memory": "show or delete what the report agent remembers about a user",
    "forget": "erase a user from histories, memory, reports, records, logs of lists and runs",
    "simulate": "try recommenders on simulated shoppers",
    "ask": "answer a question from the log, reviews and catalogue, with an LLM",
    "add_items": "add a catalogue's new items to an exported model, with no training",
    "convert": "convert models to and from transformers and T5X, and prepared data to TFDS",
}


def main() -> None:
    set_up_process()
    parser = argparse.ArgumentParser(prog="recpilot", description="RecPilot in JAX.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, purpose in COMMANDS.items():
        commands.add_parser(name, help=purpose)
    command = parser.parse_args(sys.argv[1:2]).command
    importlib.import_module(f"recpilot_jax.{command}").main(sys.argv[2:])


if __name__ == "__main__":
    main()
