"""Sionna RT's specular paths, to second order, in a street canyon of concrete with metal boxes in it."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from sionna import rt

job = json.loads(Path(json.loads(sys.argv[1])).read_text())
_FACES = ((1, 3, 4, 2), (5, 6, 8, 7), (1, 2, 6, 5), (3, 7, 8, 4), (1, 5, 7, 3), (2, 4, 8, 6))


def mesh(folder, name, boxes, material):
    """Return an object of boxes, each given by its lowest and highest corner."""
    lines = []
    for number, (low, high) in enumerate(boxes):
        x, y, z = zip(low, high, strict=True)
        lines += [f"v {east} {north} {up}" for up in z for north in y for east in x]
        for face in _FACES:
            a, b, c, d = (8 * number + corner for corner in face)
            lines += [f"f {a} {b} {c}", f"f {a} {c} {d}"]
    path = Path(folder) / f"{name}.obj"
    path.write_text("\n".join(lines))
    return rt.SceneObject(fname=str(path), name=name, radio_material=material)


scene = rt.load_scene()
scene.frequency = job["carrier_hz"]
scene.tx_array = scene.rx_array = rt.PlanarArray(num_rows=1, num_cols=1, pattern="iso", polarization="V")
width = job["width_m"]
street = [
    ((-1, -50, -1), (0, 300, 30)),
    ((width, -50, -1), (width + 1, 300, 30)),
    ((0, -50, -1), (width, 300, 0)),
]
vehicles = [((x0, y0, 0), (x1, y1, height)) for x0, y0, x1, y1, height in job["boxes_m"]]
with tempfile.TemporaryDirectory() as folder:
    scene.edit(
        add=[
            mesh(folder, "street", street, rt.ITURadioMaterial("thick-concrete", "concrete", thickness=1.0)),
            mesh(folder, "vehicles", vehicles, rt.ITURadioMaterial("body", "metal", thickness=0.1)),
        ]
    )
scene.add(rt.Transmitter("site", position=job["site_m"]))
for number, position in enumerate(job["users_m"]):
    scene.add(rt.Receiver(f"user{number}", position=position))
solver = rt.PathSolver()


def solve(n_rays):
    """Return the paths that touch no vehicle, as rows of user, gain and the four angles."""
    started = time.process_time()
    paths = solver(scene, max_depth=2, samples_per_src=n_rays, refraction=False, synthetic_array=True, seed=1)
    real, imaginary = (part.numpy()[:, 0, 0, 0] for part in paths.a)
    angles = [
        np.degrees(part.numpy()[:, 0]) for part in (paths.theta_t, paths.phi_t, paths.theta_r, paths.phi_r)
    ]
    cpu_s = time.process_time() - started
    by_vehicle = (paths.objects.numpy()[:, :, 0] == scene.objects["vehicles"].object_id).any(axis=0)
    power = real.astype(float) ** 2 + imaginary.astype(float) ** 2
    kept = paths.valid.numpy()[:, 0] & ~by_vehicle & (power > 0)
    rows = np.column_stack(
        [np.nonzero(kept)[0], 10 * np.log10(power[kept]), *(angle[kept] for angle in angles)]
    )
    return {"rays": n_rays, "cpu_s": cpu_s, "paths": rows.tolist()}


solve(job["rays"][0])  # compiles
print(json.dumps([solve(n_rays) for n_rays in job["rays"]]))
