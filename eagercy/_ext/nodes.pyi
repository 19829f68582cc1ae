from typing_extensions import disjoint_base

@disjoint_base
class Plan: ...

@disjoint_base
class Recorder: ...
