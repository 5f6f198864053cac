"""C models of the makers' instructions, so that the kernels which use them run on any device."""

from pathlib import Path

from clinfer.codegen import capabilities, source
from clinfer.codegen.multiply import offered_unit
from clinfer.codegen.templates import macro
from clinfer.kernels import chain
from clinfer.runtime.devices import Device, choose, target_for
from clinfer.runtime.target import Code

UNITS = {each.spelling.replace(".matrix", ""): each for each in capabilities.MATRIX_UNITS}
_PASSES = Device.passes  # as it is while nothing is pretended


def _text(name):
    return (Path(__file__).parent / f"{name}.cl").read_text()


def pretend(monkeypatch, capability, spelling, model):
    """Makes it the only one of its kind that a device has. Kernels get the model in place of its spelling."""
    passes, render = Device.passes, source.render
    tables = (each for each in vars(capabilities).values() if isinstance(each, tuple))
    rivals = {each.name for table in tables for each in table if type(each) is type(capability)}

    def rendering(signature, *arguments, **settings):
        code = render(signature, *arguments, **settings)
        text = code.source.replace("FIND_OPERANDS();", "FIND_OPERANDS(); local uint exchange[OFFERED * GROUP_SIZE];")
        return Code(text.replace(spelling, model)) if spelling in text else code

    monkeypatch.setattr(source, "render", rendering)
    monkeypatch.setattr(Device, "passes", lambda x, y: y.name == capability.name if y.name in rivals else passes(x, y))


def _offered(unit):
    """Words of local memory that a model takes for each work-item."""
    return 8 if unit is UNITS["nvidia"] else 16


def has_room(tile, unit):
    """Whether a tile fits local memory beside the model, as on Rusticl some do not. It comes after `emulate`."""
    exchange = 4 * _offered(unit) * tile.items(unit) * (Device.passes is not _PASSES)
    return tile.shared_bytes + exchange <= choose(None).limits.local_memory


def emulate(monkeypatch, unit):
    """Unless the device has the real one."""
    if offered_unit(target_for(choose(None))) == unit:
        return
    maker, header = unit.spelling.partition(".")[0], unit.header(4)
    own = header.replace(macro("codegen/capabilities/nvidia.cl:instructions")(), "")
    own = own.replace("#pragma OPENCL EXTENSION cl_khr_fp16 : enable", "")
    model = f"#define OFFERED {_offered(unit)}\n{_text('exchange')}{_text(maker)}{own}"
    pretend(monkeypatch, unit, header, model)


def emulate_shuffles(monkeypatch, width):
    shuffle = capabilities.SHUFFLES[-1]
    swap = "offer_both(exchange, x, 0, SUB_GROUP)[OFFERED * (ITEM % SUB_GROUP ^ (bits))]"
    model = f"#define OFFERED 16\n{_text('exchange')}#define SUB_GROUP {width}\n#define SWAP(x, bits) {swap}\n"
    monkeypatch.setattr(capabilities, "shuffle", lambda _: shuffle)
    pretend(monkeypatch, shuffle, shuffle.header(4), model)


def emulate_fence(monkeypatch):
    """A CPU's threads, each of which runs a work-group to its end, promise as much as the GPUs that have one."""
    if choose(None).architecture.runs_on_cpu:
        monkeypatch.setattr(capabilities, "GPU_FENCES", capabilities.CPU_FENCES)


def emulate_chains(monkeypatch):
    """Those of a GPU that has a fence, and compute units enough for any test's kernels."""
    emulate_fence(monkeypatch)
    monkeypatch.setattr(chain.gpu, "_SHORT_BYTES", 2**24)
    monkeypatch.setattr(chain.gpu, "_MOST_WAVES", 2**10)


def emulate_warp_groups(monkeypatch, columns):
    """Unless the device has the real ones. It comes after `emulate`."""
    if not capabilities.warp_groups(target_for(choose(None))):
        (groups,), render = capabilities.WARP_GROUPS, source.render

        def rendering(*arguments, **settings):
            code = render(*arguments, **settings)
            if groups.header(columns) not in code.source:
                return code
            model = f"#define GROUP_COLUMNS {columns}\n{_text('warp_groups')}"
            text = code.source.replace(groups.header(columns), model)
            exchange = "local uint exchange[OFFERED * GROUP_SIZE];"  # for which a product's stages leave no room
            return Code(text.replace(exchange, "") if "KERNEL gemm" in text else text)

        monkeypatch.setattr(capabilities, "warp_groups", lambda _: groups)
        monkeypatch.setattr(source, "render", rendering)
