"""Radio maps of Sionna RT's Munich at rising ray counts, until half of the outdoor pixels have a value."""

import json
import sys
import time

import numpy as np
from sionna import rt

job = json.loads(sys.argv[1])
reference = np.load(job["reference"])
x_m, y_m, outdoors = reference["x"], reference["y"], reference["fully_outdoor"]

scene = rt.load_scene(rt.scene.munich)
scene.frequency = 2.1e9
scene.tx_array = scene.rx_array = rt.PlanarArray(num_rows=1, num_cols=1, pattern="iso", polarization="V")
solver = rt.RadioMapSolver()


def filled_share(position_m, n_rays):
    scene.add(rt.Transmitter("site", position=position_m.tolist()))
    found = solver(
        scene,
        center=[float(x_m.mean()), float(y_m.mean()), 1.5],
        size=[5.0 * len(x_m), 5.0 * len(y_m)],
        orientation=[0, 0, 0],
        cell_size=[5.0, 5.0],
        samples_per_tx=n_rays,
        max_depth=6,
        diffraction=True,
        edge_diffraction=True,
        seed=42,
    )
    scene.remove("site")
    return float((found.path_gain.numpy()[0][outdoors] > 0).mean())


filled_share(reference["tx_xyz"][0], 1000)  # compiles
runs = []
for n_rays in job["rays"]:
    started = time.process_time()
    share = float(np.mean([filled_share(position_m, n_rays) for position_m in reference["tx_xyz"]]))
    runs.append({"rays": n_rays, "cpu_s": time.process_time() - started, "filled_share": share})
    if share >= 0.5:
        break
print(json.dumps(runs))
