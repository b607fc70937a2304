"""The `glm-service` command. Commands import what they need when they run, so that the server starts quickly."""

import click

from service.cli import after_the_fit, manage, predict, serve, tariff, train, validation
from service.cli.options import connection

_CLIENT_COMMANDS = [
    command for module in (train, predict, validation, after_the_fit, tariff, manage) for command in module.COMMANDS
]


@click.group(
    commands=[*serve.COMMANDS, *_CLIENT_COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog="Exit codes: 0 done; 1 refused, or the fit failed; 2 wrong usage; 3 no server; "
    "4 not promoted; 5 drifted; 130 interrupted.",
)
@click.version_option(package_name="glm-service")
@connection
def main(**given: object) -> None:
    """Train and serve perceptrons, generalized linear models and softmax regression.

    `serve` starts the server. In another terminal:

    \b
      glm-service train claims.csv --family poisson --formula "n ~ age + region" --exposure years --name motor
      glm-service predict motor new.csv
    """
    click.get_current_context().obj = given
