"""Run the fastest correct matmul for these shapes on this hardware. Needs `shapetune serve`."""

import numpy as np

import shapetune as st

client = st.Client()
# Pinned, so that a later upload of the set does not run here unasked.
matmul = client.kernel("matmul", version=client.get_set("matmul").version)

rng = np.random.default_rng(0)
a, b = rng.random((200, 96), np.float32), rng.random((150, 96), np.float32).T
c = matmul(a, b)  # the first call for a key waits for its tune; later ones go straight to the winner
print("largest error:", np.abs(c - a @ b).max())
