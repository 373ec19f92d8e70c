"""DXGI and CUDA's driver, as far as their C interfaces go, for the laptop's adapters."""

import ctypes
import struct
import uuid
from ctypes import CFUNCTYPE, c_int32, c_uint, c_void_p

from skerry import system

NOT_FOUND, NO_INTERFACE = 0x887A0002 - 2**32, 0x80004002 - 2**32
# Each interface's methods, in the order of Windows' headers.
OBJECT = "QueryInterface AddRef Release SetPrivateData SetPrivateDataInterface GetPrivateData"
FACTORY_1 = f"""{OBJECT} GetParent EnumAdapters MakeWindowAssociation GetWindowAssociation
    CreateSwapChain CreateSoftwareAdapter EnumAdapters1 IsCurrent"""
ADAPTER_3 = f"""{OBJECT} GetParent EnumOutputs GetDesc CheckInterfaceSupport GetDesc1 GetDesc2
    RegisterHardwareContentProtectionTeardownStatusEvent
    UnregisterHardwareContentProtectionTeardownStatus QueryVideoMemoryInfo"""

kept = []


def install(laptop):
    real = ctypes.CDLL
    libraries = {"dxgi.dll": Dxgi(laptop["adapters"]), "libcuda.so.1": Cuda(laptop["adapters"])}
    ctypes.CDLL = lambda name, *rest, **named: libraries.get(name) or real(name, *rest, **named)
    system.free_memory = lambda: laptop["free_memory"]


def put(place, layout, *values):
    data = struct.pack(layout, *values)
    ctypes.memmove(place, data, len(data))
    return 0


def com_object(interface, **methods):
    """Its address. A method is its argument types and a function; any other is a null pointer."""
    methods["Release"] = (lambda: 0,)
    table = (c_void_p * len(interface.split()))()
    for name, (*types, function) in methods.items():
        kept.append(CFUNCTYPE(c_int32, c_void_p, *types)(lambda _, *rest, f=function: f(*rest)))
        table[interface.split().index(name)] = ctypes.cast(kept[-1], c_void_p)
    kept.append(ctypes.pointer(table))
    return ctypes.addressof(kept[-1])


def is_guid(address, text):
    return ctypes.string_at(address, 16) == uuid.UUID(text).bytes_le


class Dxgi:
    def __init__(self, adapters):
        self._adapters = [self._adapter(**each) for each in adapters]

    def CreateDXGIFactory1(self, guid, out):
        assert is_guid(guid, "770aae78-f26f-4dba-a829-253c83d1b387")

        def adapter_at(index, out):
            return put(out, "Q", self._adapters[index]) if self._adapters[index:] else NOT_FOUND

        return put(out, "Q", com_object(FACTORY_1, EnumAdapters1=(c_uint, c_void_p, adapter_at)))

    def _adapter(self, name, memory, budget, readable=True, software=False):
        def describe(out):
            fields = (0x1234, 1, 0, 0, memory, 0, 2**34, 77, 2 * software)
            return put(out, "<256s4I3QqI", name.encode("utf-16-le"), *fields)

        def query(guid, out):
            known = is_guid(guid, "645967a4-1392-4310-a798-8053ce3e93fd") and readable
            return put(out, "Q", address) if known else NO_INTERFACE

        def figures(node, group, out):
            return put(out, "4Q", 2**34 if group else budget, 0, budget // 2, 0)

        address = com_object(
            ADAPTER_3,
            GetDesc1=(c_void_p, describe),
            QueryInterface=(c_void_p, c_void_p, query),
            QueryVideoMemoryInfo=(c_uint, c_uint, c_void_p, figures),
        )
        return address


class Cuda:
    def __init__(self, adapters):
        self._adapters = adapters
        self._current = None

    def cuInit(self, flags):
        return 0

    def cuDeviceGetCount(self, out):
        return put(out, "i", len(self._adapters))

    def cuDeviceGet(self, out, index):
        return put(out, "i", index)

    def cuDeviceGetName(self, out, size, device):
        return put(out, f"{size}s", self._adapters[device.value]["name"].encode())

    def cuDeviceTotalMem_v2(self, out, device):
        return put(out, "Q", self._adapters[device.value]["memory"])

    def cuDevicePrimaryCtxRetain(self, out, device):
        return put(out, "Q", device.value + 1)

    def cuDevicePrimaryCtxRelease_v2(self, device):
        return 0

    def cuCtxSetCurrent(self, context):
        self._current = context and self._adapters[context.value - 1]
        return 0

    def cuCtxSynchronize(self):
        return 0

    def cuMemAlloc_v2(self, out, size):
        kept.append(system.reserve(size.value))
        return put(out, "Q", ctypes.addressof(ctypes.c_char.from_buffer(kept[-1])))

    def cuMemsetD8_v2(self, address, value, size):
        return value  # it is zero already

    def cuMemGetInfo_v2(self, free, total):
        if not self._current:
            return 201  # CUDA_ERROR_INVALID_CONTEXT
        return put(free, "Q", self._current["budget"]) or put(total, "Q", self._current["memory"])
