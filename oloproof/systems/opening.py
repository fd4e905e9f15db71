from oloproof.systems.base import System, SystemContext
from oloproof.systems.settings import SystemSettings


async def open_system(settings: SystemSettings, context: SystemContext) -> System:
    # Imported here so that each kind of system pays only for its own libraries.
    if settings.http:
        from oloproof.systems.http import HttpSystem

        return await HttpSystem.open(settings, context)
    from oloproof.systems.function import FunctionSystem

    return await FunctionSystem.open(settings, context)
