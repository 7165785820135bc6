import os
KNOBS={}
def K(name, default):
    return KNOBS.get(name, default)
