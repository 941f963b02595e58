"""Fitting one model of a fold: the protocol, and the learners that follow it."""

BUILT_IN = {"linear-probe": "slidemix.learners.linear:LinearProbe"}
