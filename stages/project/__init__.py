"""The `project` stages: tables derived from a run's sealed documents, each with a statement of what it loses.

The module `<format>_v<N>` is the stage for the mapping `<format>@<N>`.
"""
