"""Keeps one model server running for each instance and task that the cloud runs."""

import asyncio

from trimtab.local.addresses import check_addresses as check_addresses  # its released path
from trimtab.local.aws import LocalAws
from trimtab.local.llamacpp.server import LlamaCpp, LlamaServer
from trimtab.local.server import Model, ModelServer

POLL_S = 0.02


class Hosts:
    def __init__(self, aws: LocalAws, model: Model) -> None:
        self.servers: dict[str, ModelServer | LlamaServer] = {}
        self._aws, self._model = aws, model

    async def run(self) -> None:
        plugs: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                running = self._endpoints()
                for machine in plugs.keys() - running.keys():
                    (plug := plugs.pop(machine)).cancel()
                    del self.servers[machine]
                    await asyncio.wait([plug])  # a task in host mode may need its address and port next
                for machine in running.keys() - plugs.keys():
                    address, port, model = running[machine]
                    server = self.servers[machine] = self._server(model)
                    plugs[machine] = tasks.create_task(server.run(address, port))
                await asyncio.sleep(POLL_S)

    def _server(self, model: Model) -> ModelServer | LlamaServer:
        clock = self._aws.clock
        return LlamaServer(model, clock) if isinstance(model, LlamaCpp) else ModelServer(model, clock)

    def _endpoints(self) -> dict[str, tuple[str, int, Model]]:
        port, model = self._aws.port, self._model
        tasks = {task.id: (task.place.address, task.port(port), model) for task in self._aws.ecs.running()}
        hosts = self._aws.ecs.hosts()  # only their tasks serve
        restarted = self._aws.power.starts
        instances = {
            each.id: (
                each.private_ip,
                port,
                (model.restarted() if each.id in restarted else model).on(each.instance_type),
            )
            for each in self._aws.instances()
            if each.id not in hosts and not (model.first_boot_only and each.id in restarted)
        }
        return tasks | instances
