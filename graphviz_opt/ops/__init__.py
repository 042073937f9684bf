"""Every op, defined once. `ops.Add(x, y)` adds a node; `node.op is ops.Add` tests for one."""

from graphviz_opt.ir import Op

from .arithmetic import *  # noqa: F403
from .attention import *  # noqa: F403
from .control import *  # noqa: F403
from .defined import *  # noqa: F403
from .indexing import *  # noqa: F403
from .library import *  # noqa: F403
from .linalg import *  # noqa: F403
from .nn import *  # noqa: F403
from .padding import *  # noqa: F403
from .pooling import *  # noqa: F403
from .quantization import *  # noqa: F403
from .randomness import *  # noqa: F403
from .recurrent import *  # noqa: F403
from .reduce import *  # noqa: F403
from .resize import *  # noqa: F403
from .shape import *  # noqa: F403
from .spatial import *  # noqa: F403
from .state import *  # noqa: F403
from .transcendental import *  # noqa: F403
from .winograd import *  # noqa: F403

Op.built_in = frozenset(Op.registry)
