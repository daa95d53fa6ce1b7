"""The command that mails users about their largest losses."""

from typing import Any

import click

import corehours
from corehours.cli.base_command import INPUT_PATH
from corehours.cli.table_command import TableResult, table_command
from corehours.cli.trace_loader import load_all_jobs
lazy from corehours.trace import Trace


def _print_template(context: click.Context, _option: click.Parameter, is_requested: bool) -> None:
    if is_requested:
        click.echo(corehours.get_mail_template(), nl=False)
        context.exit()


@table_command(load=load_all_jobs)
@click.option("--output-directory", required=True, metavar="DIR", help="Write each mail to USER.eml in DIR.")
@click.option("--send", is_flag=True, help="Also send the mails, and record that. Default: only write drafts.")
@click.option("--threshold", metavar="HOURS", help="Mail the users who lost more core hours. Default: 1000.")
@click.option("--gpu-threshold", metavar="HOURS", help="Also mail the users who lost more GPU hours.")
@click.option("--interval", metavar="SPAN", help="Minimum time between two mails to a user. Default: 30d.")
@click.option("--state-file", type=INPUT_PATH, metavar="FILE", help="The record of the mails that were sent.")
@click.option("--template", type=INPUT_PATH, metavar="FILE", help="Jinja template of the subject and the body.")
@click.option(
    "--print-template",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_template,
    help="Print the default template, and exit.",
)
@click.option("--sender", metavar="ADDRESS", help="The From address, such as 'Support <help@example.org>'.")
@click.option("--address-attribute", metavar="NAME", help="The user attribute that has the addresses. Default: email.")
@click.option("--domain", metavar="DOMAIN", help="Address a user without that attribute as USER@DOMAIN.")
@click.option("--smtp-server", metavar="HOST[:PORT]", help="The server for --send. There is no default.")
@click.option("--smtp-user", metavar="NAME", help="Log in as NAME, with the password in $COREHOURS_SMTP_PASSWORD.")
@click.option("--starttls/--no-starttls", default=None, help="Require STARTTLS. Default: yes, except on loopback.")
@click.option(
    "--threads-per-core", type=int, metavar="N", help="Hardware threads per core, for a source that counts threads."
)
def notify(trace: Trace, **options: Any) -> TableResult:
    """Write each user with large losses a mail that suggests fixes.

    \b
    corehours notify --since 30d --domain example.org --output-directory mails
    corehours notify --since 30d --output-directory mails --send
    """
    mails = trace.notify(**options)
    has_failed = options["send"] and not mails["mail_status"].is_in(["sent", "already_notified"]).all()
    return TableResult(mails, has_failed=has_failed)


COMMANDS = [notify]
