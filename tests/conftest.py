"""Which tests `make test` leaves to `make test-slow`, so that it takes under five minutes on two cores."""

import pytest

# Starting a server or a database takes seconds.
SLOW_FIXTURES = {"start_server", "postgres"}
SLOW_FILES = {
    # These start servers of their own.
    *("test_access", "test_connection", "test_costly_predictions", "test_files_root", "test_limits"),
    *("test_model_list", "test_proxies", "test_released_data"),
    # These draw many pages, drive other programs, or fit every pair of shortcuts and options.
    *("test_report", "test_report_browser", "test_openapi", "test_generated_clients"),
    *("test_shortcuts", "test_option_pairs"),
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem in SLOW_FILES or SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker("slow")
