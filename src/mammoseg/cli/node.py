"""The commands that use the DICOM network: `serve`, `status` and `retrieve`."""

from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal

import typer

from mammoseg.cli.common import (
    BacModelOption,
    BacThresholdsOption,
    DensityModelOption,
    MassConfidenceOption,
    MassModelOption,
    NoReportOption,
    OutputDirectoryOption,
    PixelSpacingOption,
    SeriesPerImageOption,
    TaskOption,
    TrustImagesOption,
    WorkersOption,
    split_comma_list,
)

_PATH_OPTIONS = (
    *("out", "tls_certificate", "tls_key", "caller_ca", "destination_ca"),
    *("mass_model", "bac_model", "density_model"),
)

CertificateOption = Annotated[
    Path | None,
    typer.Option(metavar="PEM", help="The local certificate. With it, incoming connections must use TLS."),
]
KeyOption = Annotated[Path | None, typer.Option(metavar="PEM", help="The certificate's key, if it is in another file.")]
CallerCaOption = Annotated[
    Path | None, typer.Option(metavar="PEM", help="Accept only calling AEs with a certificate from this CA.")
]


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def _load_config_file(context: typer.Context, path: Path | None) -> None:
    """Make the values in the file at `path` the defaults of the command's options."""
    if path is None:
        return
    from mammoseg.node.config import read_config_file

    parameter_names = {
        parameter.opts[0].removeprefix("--").replace("-", "_"): parameter.name
        for parameter in context.command.params
        if parameter.name != "config"
    }
    values = read_config_file(path, parameter_names, _PATH_OPTIONS)
    context.default_map = {str(parameter_names[option]): value for option, value in values.items()}


def serve(
    out: OutputDirectoryOption,
    config: Annotated[
        Path | None,
        typer.Option(
            metavar="TOML",
            is_eager=True,
            callback=_load_config_file,
            help="A file with values for any of these options. The command line overrides it.",
        ),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 11112,
    host: Annotated[str, typer.Option(help="The address to listen on. Beyond loopback, needs --allow.")] = "127.0.0.1",
    ae_title: Annotated[str, typer.Option(help="The node's AE title.")] = "MAMMOSEG",
    allow: Annotated[
        list[str] | None, typer.Option(metavar="AE[@ADDRESS]", help="Accept only this calling AE. Repeatable.")
    ] = None,
    destination: Annotated[str | None, typer.Option(metavar="AE@HOST:PORT", help="Send results here.")] = None,
    send: Annotated[
        list[str] | None,
        typer.Option(metavar="KINDS", help="Any of segmentation, overlay and report, with commas.  [default: all]"),
    ] = None,
    series_per_image: SeriesPerImageOption = False,
    reanalyze: Annotated[
        bool, typer.Option("--reanalyze", help="Analyse the stored studies again, as after an upgrade.")
    ] = False,
    withdraw_superseded: Annotated[
        bool,
        typer.Option("--withdraw-superseded", help="Also send rejection notes for results that newer ones replace."),
    ] = False,
    idle_timeout_seconds: Annotated[
        float, typer.Option("--quiet-seconds", min=0, help="Analyse a study this long after its last image.")
    ] = 10,
    retention_days: Annotated[
        float | None,
        typer.Option(
            "--keep-days", min=0, metavar="DAYS", help="Delete an analysed study's images after this.  [default: never]"
        ),
    ] = None,
    max_object_mb: Annotated[float, typer.Option(min=0.001, max=10**6, help="Refuse a larger object.")] = 1000,
    tls_certificate: CertificateOption = None,
    tls_key: KeyOption = None,
    caller_ca: CallerCaOption = None,
    destination_ca: Annotated[
        Path | None,
        typer.Option(metavar="PEM", help="Send with TLS, to a destination with a certificate from this CA."),
    ] = None,
    log_level: Annotated[LogLevel, typer.Option(case_sensitive=False, help="The lowest level to log.")] = LogLevel.INFO,
    task: TaskOption = None,
    mass_model: MassModelOption = None,
    bac_model: BacModelOption = None,
    density_model: DensityModelOption = None,
    pixel_spacing: PixelSpacingOption = None,
    bac_bands: BacThresholdsOption = None,
    mass_confidence: MassConfidenceOption = None,
    trust_images: TrustImagesOption = False,
    no_report: NoReportOption = False,
    workers: WorkersOption = None,
) -> None:
    """Run a DICOM node, which receives studies, analyses them, and sends the results to an archive."""
    from mammoseg.analysis.settings import make_settings
    from mammoseg.core.errors import MammosegError
    from mammoseg.core.filesystem import compute_digest
    from mammoseg.dimse.addresses import AllowedCaller, ListenerConfig, RemoteAE, validate_ae_title
    from mammoseg.dimse.tls import TlsFiles
    from mammoseg.node.config import DeliveryConfig, NodeConfig, parse_object_kinds
    from mammoseg.node.server import configure_logging, run_node
    from mammoseg.tasks.options import AnalysisOptions

    tls_files = TlsFiles(tls_certificate, tls_key, client_ca=caller_ca, server_ca=destination_ca)
    allowed_callers = [AllowedCaller.parse(text) for text in allow or ()]
    listener = ListenerConfig(
        validate_ae_title(ae_title), host, port, allowed_callers, tls_files.create_server_context()
    )
    delivery = None
    if destination:
        remote = RemoteAE.parse(destination, "--destination", tls_files.create_client_context())
        delivery = DeliveryConfig(
            remote, parse_object_kinds(split_comma_list(",".join(send or ()))), withdraw_superseded
        )
    elif destination_ca or send or withdraw_superseded:
        raise MammosegError("--destination-ca, --send and --withdraw-superseded need a --destination")

    models = {"mass": mass_model, "bac": bac_model, "density": density_model}
    settings = make_settings(
        out,
        task=task,
        models=models,
        pixel_spacing=pixel_spacing,
        options=AnalysisOptions.from_arguments(bac_bands, mass_confidence),
        trust_images=trust_images,
        dicom=True,
        series_per_image=series_per_image,
        report=not no_report,
    )
    # The bundled models are left out, so that an upgrade alone does not send every stored study again.
    specified_model_ids = [model.id for name, model in settings.models.items() if models.get(name)]
    options_digest = compute_digest(
        task, pixel_spacing, bac_bands, mass_confidence, trust_images, no_report, series_per_image, *specified_model_ids
    )
    node_config = NodeConfig(
        listener,
        delivery,
        idle_timeout_seconds=idle_timeout_seconds,
        max_object_bytes=round(max_object_mb * 10**6),
        retention_days=retention_days,
        worker_count=workers,
        options_digest=options_digest,
        reanalyze=reanalyze,
    )
    configure_logging(log_level)
    run_node(settings, node_config)


def status(
    results: Annotated[Path, typer.Argument(help="The node's --out directory. Read access is enough.")],
    list_all: Annotated[bool, typer.Option("--all", help="List every study and object, also the finished.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, for a monitor.")] = False,
    liveness_only: Annotated[
        bool, typer.Option("--liveness", help="Exit with 1 only if the node is not running, for a health check.")
    ] = False,
) -> None:
    """Show whether a DICOM node runs, and what is waiting, failed and sent. Exits with 1 if it needs attention."""
    from mammoseg.node.liveness import Liveness
    from mammoseg.node.status import read_node_status

    node_status = read_node_status(results, list_all=list_all)
    print(node_status.format_json() if as_json else node_status.format_text())
    has_failed = node_status.node != Liveness.RUNNING if liveness_only else node_status.needs_attention
    raise typer.Exit(1 if has_failed else 0)


def retrieve(
    archive: Annotated[str, typer.Option("--from", metavar="AE@HOST:PORT", help="The archive.")],
    out: OutputDirectoryOption,
    ids: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="A table with a column of MRNs or accession numbers.")
    ] = None,
    dates: Annotated[
        str | None, typer.Option(metavar="FIRST-LAST", help="Study dates, such as 20240101-20241231.")
    ] = None,
    id_column: Annotated[str | None, typer.Option(metavar="NAME", help="The table's column with the ids.")] = None,
    id_type: Annotated[
        str | None, typer.Option(metavar="mrn|accession", help="What the ids are, if the column's name does not say.")
    ] = None,
    issuer: Annotated[
        str, typer.Option(metavar="NAME", help="Fetch only patients with this Issuer of Patient ID.")
    ] = "",
    method: Annotated[Literal["get", "move"], typer.Option(help="Fetch with C-GET or with C-MOVE.")] = "get",
    ae_title: Annotated[str, typer.Option(help="The local AE title, which the archive must know.")] = "MAMMOSEG",
    max_mb_per_second: Annotated[
        float, typer.Option(min=0, help="The average transfer rate. A request counts as 0.5 MB. 0 is unlimited.")
    ] = 10,
    hours: Annotated[
        str | None, typer.Option(metavar="19:00-07:00", help="Make requests only in these hours, in local time.")
    ] = None,
    reconnect_seconds: Annotated[
        float, typer.Option(min=0, help="How long to wait for an archive that has gone down.")
    ] = 600,
    port: Annotated[int, typer.Option(min=1, max=65535, help="C-MOVE: the port to listen on.")] = 11112,
    host: Annotated[
        str | None, typer.Option(help="C-MOVE: the address to listen on.  [default: the one that reaches the archive]")
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="AE[@ADDRESS]", help="C-MOVE: accept this calling AE besides the archive. Repeatable."),
    ] = None,
    archive_ca: Annotated[
        Path | None,
        typer.Option(metavar="PEM", help="Connect with TLS, to an archive with a certificate from this CA."),
    ] = None,
    tls_certificate: CertificateOption = None,
    tls_key: KeyOption = None,
    caller_ca: CallerCaOption = None,
) -> None:
    """Fetch mammograms from a PACS. Run the same command again to resume. Exits with 1 if an id failed."""
    import logging

    from mammoseg.core.errors import MammosegError
    from mammoseg.dimse.addresses import AllowedCaller, RemoteAE, validate_ae_title
    from mammoseg.dimse.tls import TlsFiles
    from mammoseg.retrieval.archive import ArchiveConfig, RetrieveMethod
    from mammoseg.retrieval.outcomes import OUTCOMES_FILENAME, RetrievalStatus
    from mammoseg.retrieval.retrieve import RetrievalRequest, retrieve_studies
    from mammoseg.retrieval.selection import DateRange, read_id_list
    from mammoseg.retrieval.throttle import ActiveHours, Throttle

    if (id_column or id_type) and not ids:
        raise MammosegError("--id-column and --id-type need --ids")
    if tls_certificate and not archive_ca:
        raise MammosegError("--tls-certificate needs --archive-ca, or the queries would be sent unencrypted")
    id_list = read_id_list(ids, id_column, id_type) if ids else None
    request = RetrievalRequest(id_list, DateRange.parse(dates) if dates is not None else None, issuer)
    tls_files = TlsFiles(tls_certificate, tls_key, client_ca=caller_ca, server_ca=archive_ca)
    config = ArchiveConfig(
        RemoteAE.parse(archive, "--from", tls_files.create_client_context()),
        ae_title=validate_ae_title(ae_title),
        method=RetrieveMethod(method),
        reconnect_timeout_seconds=reconnect_seconds,
        listener_host=host,
        listener_port=port,
        allowed_callers=tuple(AllowedCaller.parse(text) for text in allow or ()),
        listener_tls_context=tls_files.create_server_context(),
    )
    throttle = Throttle(max_mb_per_second * 10**6, ActiveHours.parse(hours) if hours else None)
    logger = logging.getLogger("mammoseg.retrieval")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)

    if id_list:
        print(f"Ids: {len(id_list.ids_by_row)}, from the column {id_list.column_name}, as {id_list.id_type.keyword}.")
    outcomes = retrieve_studies(request, config, out, throttle, show_progress=True)
    counts = Counter(outcome.status for outcome in outcomes)
    print(f"{'Ids' if id_list else 'Studies'}: {', '.join(f'{counts[each]} {each}' for each in RetrievalStatus)}.")
    file_count = sum(outcome.file_count for outcome in outcomes)
    excluded_count = sum(outcome.excluded_count for outcome in outcomes)
    print(f"Files: {file_count}. Raw images, DBT volumes and other objects left in the archive: {excluded_count}.")
    print(f"Each outcome is in {out / OUTCOMES_FILENAME}")
    raise typer.Exit(1 if counts[RetrievalStatus.FAILED] else 0)


COMMANDS = (serve, status, retrieve)
