from .logs import Log as Log
from .logs import merge_logs as merge_logs
from .logs import read_log as read_log
from .metrics import average_radius as average_radius
from .metrics import certified_accuracy as certified_accuracy
from .metrics import envelope as envelope
from .metrics import summarize as summarize
from .reports import report as report
