"""What the NB-IoT task offers."""

from ranpilot.core.task import Task, Verb
from ranpilot.tasks.nbiot.settings import CellSettings, NbiotSettings, ReproduceSettings

TASK = Task(
    name="nbiot",
    title="NB-IoT link configuration",
    question="Which MCS, repetitions, units and tones should an NB-IoT device get?",
    verbs={
        "compare": Verb(
            summary="Configure NB-IoT links in a simulated cell; files give it measured RSRP or SINR.",
            settings=NbiotSettings,
            entry="study:build_study",
        ),
        "reproduce": Verb(
            summary="SmartCon: a bandit's log copied by a recurrent GAN (IEEE TCCN, 2022).",
            settings=ReproduceSettings,
            entry="reproduce:reproduce",
        ),
        "simulate": Verb(
            summary="The feedback and grants of an NB-IoT cell under a table with an outer loop.",
            settings=CellSettings,
            entry="data:simulate",
        ),
    },
    steps={
        "static": "policies:Static",
        "nbla": "policies:Nbla",
        "nanis": "policies:Nanis",
        "table-olla": "policies:TableOlla",
        "bandit": "policies:Bandit",
        "margins": "policies:Margins",
        "smartcon": "policies:SmartCon",
        "belief": "policies:Belief",
    },
    world="study:build_world",
    demo={"effort": "quick", "policies": ("learned", "paper-bandit", "oracle")},
)
