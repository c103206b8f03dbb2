"""Starting and stopping the node."""

import logging
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mammoseg.analysis.executors.process_pool import WorkerPool, get_default_worker_count
from mammoseg.analysis.incremental import JobExecutor
from mammoseg.analysis.publish import open_results_directory
from mammoseg.analysis.settings import AnalysisSettings
from mammoseg.core.filesystem import restrict_to_owner
from mammoseg.dimse.listener import open_listener
from mammoseg.node.config import NodeConfig
from mammoseg.node.database import DATABASE_DIRECTORY, open_database
from mammoseg.node.delivery_queue import DeliveryQueue
from mammoseg.node.liveness import signal_liveness
from mammoseg.node.outbox import Outbox
from mammoseg.node.processor import Processor
from mammoseg.node.receiver import Receiver
from mammoseg.node.sender import Sender
from mammoseg.node.storage import ReceivedImages
from mammoseg.node.study_analysis import StudyAnalyzer
from mammoseg.node.study_log import StudyLog
from mammoseg.results.pending import RECEIVED_IMAGES_DIRECTORY

log = logging.getLogger("mammoseg.node")

_MAX_DEFAULT_WORKERS = 4  # the views of one study
_POLL_INTERVAL_SECONDS = 0.1
_SENDER_SHUTDOWN_TIMEOUT_SECONDS = 10
_PRIVATE_DIRECTORIES = (RECEIVED_IMAGES_DIRECTORY, "dicom")  # These hold the patients' names.


def run_node(settings: AnalysisSettings, config: NodeConfig) -> None:
    """Run a node until SIGINT or SIGTERM. Call it from the main thread.

    Args:
        settings: The analysis settings, with the results directory.
        config: The node's other settings.
    """
    stop_event = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    worker_count = config.worker_count or min(get_default_worker_count(), _MAX_DEFAULT_WORKERS)
    with WorkerPool(worker_count) as executor, open_node(settings, config, executor) as processor:
        while not stop_event.is_set():
            if not processor.run_step():
                stop_event.wait(_POLL_INTERVAL_SECONDS)
    log.info("stopped")


@contextmanager
def open_node(settings: AnalysisSettings, config: NodeConfig, executor: JobExecutor) -> Iterator[Processor]:
    """Receive and send in background threads until the block ends. Yields the processor, which the caller steps.

    Args:
        settings: The analysis settings, with the results directory.
        config: The node's other settings.
        executor: Runs the analysis jobs.
    """
    directory = settings.output_directory
    with ExitStack() as stack:
        owned_names = [*_PRIVATE_DIRECTORIES, DATABASE_DIRECTORY]
        output_directory, store = stack.enter_context(open_results_directory(directory, "serve", owned_names))
        for name in _PRIVATE_DIRECTORIES:
            _create_private_directory(directory / name)
        database = stack.enter_context(open_database(directory))
        study_log = StudyLog(database)
        images = ReceivedImages(directory / RECEIVED_IMAGES_DIRECTORY, study_log, config.idle_timeout_seconds)
        study_log.update_options(config.options_digest, reanalyze=config.reanalyze)
        study_log.clear_refusals()

        outbox = None
        if config.delivery:
            queue = DeliveryQueue(database, directory, config.delivery.destination.ae_title)
            outbox = Outbox(config.delivery, store, queue)
            sender = Sender(config.listener.ae_title, config.delivery.destination, directory, queue)
            stack.enter_context(_run_sender_thread(sender))
        analyzer = StudyAnalyzer(settings, store, images, executor)
        processor = Processor(analyzer, output_directory, outbox, config.retention_days)

        receiver = Receiver(images)
        listener = open_listener(
            config.listener,
            receiver.handle_store,
            receiver.record_refusal,
            spool_directory=images.directory,
            max_object_bytes=config.max_object_bytes,
        )
        with listener as port, signal_liveness(directory):
            transport = " with TLS" if config.listener.tls_context else ""
            log.info("listening as %s on %s:%d%s", config.listener.ae_title, config.listener.host, port, transport)
            yield processor
        processor.write_tables()


def configure_logging(level_name: str) -> None:
    """Send the node's log to standard error, from the level `level_name` up.

    Args:
        level_name: `debug`, `info`, `warning` or `error`.
    """
    warnings.simplefilter("ignore")  # The DICOM libraries' warnings quote header values.
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    for name in ("mammoseg.device", "mammoseg"):
        logger = logging.getLogger(name)
        logger.handlers = []
        logger.setLevel(level_name.upper())
    logging.getLogger("mammoseg").addHandler(handler)


@contextmanager
def _run_sender_thread(sender: Sender) -> Iterator[None]:
    stop_event = threading.Event()
    thread = threading.Thread(target=sender.run, args=(stop_event,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join(_SENDER_SHUTDOWN_TIMEOUT_SECONDS)


def _create_private_directory(directory: Path) -> None:
    directory.mkdir(mode=0o700, exist_ok=True)
    try:
        restrict_to_owner(directory)
    except OSError as error:
        log.warning("%s cannot be closed to other users: %s", directory, error.strerror)
