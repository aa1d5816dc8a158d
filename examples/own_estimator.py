"""A scikit-learn estimator joins the service comparison, and is saved like a built-in policy.

python examples/own_estimator.py
ranpilot compare service --policy examples/own_estimator.py:forest --keep forest
"""

from sklearn.ensemble import RandomForestClassifier

import ranpilot

forest = RandomForestClassifier(n_estimators=30)

if __name__ == "__main__":
    result = ranpilot.compare("service", policies=["ranges"], policy={"forest": forest}, keep="forest")
    print(result.table[["kind", "accuracy", "accuracy_low", "accuracy_high"]])
    print("Saved in", result.save())
