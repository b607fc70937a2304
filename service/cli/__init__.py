"""The `glm-service` command. Commands import what they need when they run, so that the server starts quickly."""

import click

from service.cli import serve


@click.group(commands=serve.COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="glm-service")
def main() -> None:
    """Train and serve perceptrons, generalized linear models and softmax regression."""
