import logging
import threading
import warnings

from mammoseg.core.warning_filter import suppress_library_warnings


def test_suppression_applies_only_to_its_own_thread(caplog):
    all_inside = threading.Barrier(3)
    exit_events = [threading.Event(), threading.Event()]

    def warn_while_suppressed(exit_event):
        with suppress_library_warnings():
            all_inside.wait()
            warnings.warn("SECRET", stacklevel=1)
            logging.getLogger("pydicom").warning("SECRET")
            exit_event.wait()

    with warnings.catch_warnings(record=True, action="always") as recorded:
        original_filters = list(warnings.filters)
        threads = [threading.Thread(target=warn_while_suppressed, args=[event]) for event in exit_events]
        for thread in threads:
            thread.start()
        all_inside.wait()
        warnings.warn("during", stacklevel=1)
        logging.getLogger("pydicom").warning("from the main thread")
        for event, thread in zip(exit_events, threads, strict=True):
            event.set()
            thread.join()
        warnings.warn("after", stacklevel=1)
        assert warnings.filters == original_filters
    assert [str(warning.message) for warning in recorded] == ["during", "after"]
    assert caplog.messages == ["from the main thread"]
