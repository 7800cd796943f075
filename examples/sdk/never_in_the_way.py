"""Go on while a tune runs, then ship the winners in a lock file. Needs `shapetune serve` for the first half."""

import numpy as np

import shapetune as st

a = np.ones((48, 48), np.float32)

matmul = st.Client().kernel("matmul", on_miss="fallback")
print("at once, from the reference:", matmul(a, a)[0, 0])
matmul.wait()
print("from the winner:", matmul(a, a)[0, 0])
st.export_lock("winners.lock")

# In production there is no service at this address, and none is needed.
offline = st.Client("http://127.0.0.1:1", lock="winners.lock").kernel("matmul", on_miss="fail")
print("from the lock file:", offline(a, a)[0, 0])
