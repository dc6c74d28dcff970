"""The figures that Zhang, Wu and Cai (2023) report, in percent. They are theirs, not measurements of this code."""

# Cloze accuracy, by split, strategy and kind of comparison.
TABLE_3 = {
    "validation": {
        "base": {"same": 80.54, "different": 25.73, "all": 61.99},
        "multi-step": {"same": 92.55, "different": 87.05, "all": 91.45},
        "path-select": {"same": 91.76, "different": 85.58, "all": 91.48},
    },
    "test": {
        "base": {"same": 81.97, "different": 23.35, "all": 60.48},
        "multi-step": {"same": 91.42, "different": 85.47, "all": 91.50},
        "path-select": {"same": 91.35, "different": 87.50, "all": 90.37},
    },
}

# Grounding accuracy, by split, grounder and the text that it read.
TABLE_4 = {
    "validation": {
        "mdetr": {"implicit": 53.57, "tie": 91.51, "explicit": 96.01},
        "vltvg": {"implicit": 58.83, "tie": 84.48, "explicit": 95.97},
    },
    "test": {
        "mdetr": {"implicit": 53.89, "tie": 92.19, "explicit": 95.66},
        "vltvg": {"implicit": 58.46, "tie": 86.15, "explicit": 96.85},
    },
}

TABLE_5 = {"validation": {"mdetr": 47.02, "vltvg": 47.99}, "test": {"mdetr": 45.85, "vltvg": 47.11}}

TABLE_6 = {
    "validation": {"refplus": 66.43, "refplus-tie": 68.05},
    "test": {"refplus": 65.22, "refplus-tie": 66.46},
}

# On validation. A key is the text that the model trained on, and the text that it was given.
TABLE_7 = {
    "mdetr": {"implicit-on-tie": 31.48, "explicit-on-implicit": 46.25, "explicit-on-tie": 91.98},
    "vltvg": {"implicit-on-tie": 53.85, "explicit-on-implicit": 48.34, "explicit-on-tie": 85.90},
}
