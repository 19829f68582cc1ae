"""The settings that hold for every thread, and the logs that they fill."""

import logging
from typing import Any

from eagercy._devices.base import Device
from eagercy._ext.dispatch.opdef import Op

soft_placement = True
log_placement = False
run_ops_as_functions = False
# Replaced and never changed, so that any thread can loop over them.
op_logs: tuple[list[str], ...] = ()
graph_logs: tuple[list[Any], ...] = ()

logger = logging.getLogger("eagercy.placement")


def intercepting() -> bool:
    """Return whether some switch needs to see the ops of every thread."""
    return log_placement or run_ops_as_functions or bool(op_logs or graph_logs)


def report_placement(op: Op, device: Device) -> None:
    """Log where an op runs, if that is switched on. Until the program sets up logging, it goes to standard error."""
    if not log_placement:
        return
    op_name, device_name = op._definition.name, device.name
    if logger.hasHandlers():
        logger.info("Executing op %s in device %s", op_name, device_name)
    else:
        record = logging.makeLogRecord({"msg": f"Executing op {op_name} in device {device_name}"})
        logging.StreamHandler().handle(record)
