"""The part of Core ML's protobuf schema that an ML Program uses.

The field numbers are those of Model.proto, FeatureTypes.proto and MIL.proto in coremltools. A map
is declared as what it is on the wire, a list of entries.
"""

from __future__ import annotations

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message = Any

# Each field is number:name:type, with a star before a repeated type.
_MESSAGES = {
    "Model": """2:description:Description 200:pipeline_classifier:Wrapped
        201:pipeline_regressor:Wrapped 202:pipeline:Pipeline 303:network_regressor:bytes
        403:network_classifier:bytes 500:network:bytes 502:program:Program""",
    "Wrapped": "1:pipeline:Pipeline",
    "Pipeline": "1:models:*Model",
    "Description": """1:inputs:*Feature 10:outputs:*Feature 20:functions:*Signature
        21:default_function:string""",
    "Signature": "1:name:string 2:inputs:*Feature",
    "Feature": "1:name:string 3:type:FeatureType",
    "FeatureType": "4:image:Image 5:array:Array",
    "Image": "1:width:int64 2:height:int64 21:enumerated:ImageSizes 31:ranges:ImageRanges",
    "ImageSizes": "1:sizes:*ImageSize",
    "ImageSize": "1:width:uint64 2:height:uint64",
    "ImageRanges": "1:width:Range 2:height:Range",
    "Array": "1:shape:*int64 21:enumerated:Shapes 31:ranges:Ranges",
    "Shapes": "1:shapes:*Shape",
    "Shape": "1:dims:*int64",
    "Ranges": "1:axes:*Range",
    "Range": "1:low:uint64 2:high:int64",
    "Program": "2:functions:*FunctionEntry",
    "FunctionEntry": "1:key:string 2:value:Function",
    "Function": "1:inputs:*Variable 2:opset:string 3:bodies:*BlockEntry",
    "BlockEntry": "1:key:string 2:value:Block",
    "Block": "1:inputs:*Variable 2:outputs:*string 3:ops:*Op",
    "Op": """1:kind:string 2:arguments:*ArgumentEntry 3:outputs:*Variable 4:blocks:*Block
        5:attributes:*ValueEntry""",
    "ArgumentEntry": "1:key:string 2:value:Argument",
    "Argument": "1:bindings:*Binding",
    "Binding": "1:name:string 2:value:Value",
    "ValueEntry": "1:key:string 2:value:Value",
    "Variable": "1:name:string 2:type:Type",
    "Type": "1:tensor:TensorType 2:list:ListType 5:state:StateType",
    "TensorType": "1:dtype:int32 2:rank:int64 3:dims:*Dim",
    "ListType": "1:element:Type 2:length:Dim",
    "StateType": "1:wrapped:Type",
    "Dim": "1:fixed:FixedDim",
    "FixedDim": "1:size:uint64",
    "Value": "2:type:Type 3:immediate:Immediate 5:blob:Blob",
    "Blob": "1:file:string 2:offset:uint64",
    "Immediate": "1:tensor:Tensor 3:list:Values",
    "Values": "1:values:*Value",
    "Tensor": """1:floats:Floats 2:ints:Ints 3:bools:Bools 4:strings:Strings 5:longs:Longs
        6:doubles:Doubles 7:bytes:Bytes""",
    "Floats": "1:values:*float",
    "Ints": "1:values:*int32",
    "Bools": "1:values:*bool",
    "Strings": "1:values:*string",
    "Longs": "1:values:*int64",
    "Doubles": "1:values:*double",
    "Bytes": "1:values:bytes",
}


@functools.cache
def model_class() -> Any:
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="coreml.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, field_name, spelled in (entry.split(":") for entry in fields.split()):
            kind = spelled.lstrip("*")
            added = message.field.add(name=field_name, number=int(number))
            added.label = field.LABEL_OPTIONAL if kind == spelled else field.LABEL_REPEATED
            if kind in _MESSAGES:
                added.type, added.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                added.type = getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Model"))
