from .comparison.leaderboard import compare_models as compare_models
from .comparison.report import comparison_markdown as comparison_markdown
from .diagnosis.report import diagnosis_markdown as diagnosis_markdown
from .diagnosis.running import diagnose as diagnose
from .engine import evaluate as evaluate
from .engine import evaluate_model as evaluate_model
from .folders import read_evaluation as read_evaluation
from .report import scoreboard_markdown as scoreboard_markdown
