raise KeyError("no licence")
