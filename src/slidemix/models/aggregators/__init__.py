"""One file per published aggregator."""

BUILT_IN = {
    name: f"{__name__}.{address}"
    for name, address in {
        "mean": "pooling:Mean",
        "max": "pooling:Max",
        "abmil": "abmil:Abmil",
        "transformer": "transformer:Transformer",
        "transmil": "transmil:TransMil",
        "clam-sb": "clam:ClamSb",
        "dsmil": "dsmil:Dsmil",
        "attnmisl": "attnmisl:AttnMisl",
        "ilra": "ilra:Ilra",
    }.items()
}
