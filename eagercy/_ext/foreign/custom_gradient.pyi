from eagercy._ext.dispatch.entry import Shortcut

CUSTOM_GRADIENT: Shortcut
