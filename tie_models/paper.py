"""The figures that Zhang, Wu and Cai (2023) report, in percent. They are theirs, not measurements of this code."""

TABLE_3 = {
    "validation": {
        "base": {"same": 80.54, "different": 25.73, "all": 61.99},
        "multi-step": {"same": 92.55, "different": 87.05, "all": 91.45},
    },
    "test": {
        "base": {"same": 81.97, "different": 23.35, "all": 60.48},
        "multi-step": {"same": 91.42, "different": 85.47, "all": 91.50},
    },
}

TABLE_4 = {
    "validation": {"mdetr": {"implicit": 53.57, "tie": 91.51, "explicit": 96.01}},
    "test": {"mdetr": {"implicit": 53.89, "tie": 92.19, "explicit": 95.66}},
}
