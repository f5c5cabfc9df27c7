"""The part of Core ML's protobuf schema that an ML Program uses.

The field numbers are those of Model.proto, FeatureTypes.proto and MIL.proto in coremltools. A map
of the program is declared as what it is on the wire, a list of entries.
"""

from __future__ import annotations

import functools
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message = Any

# Each field is number:name:type, and then :oneof if it is in one. A star marks a repeated type.
# `Spec` and what it reaches are handed to users, so they have Apple's names.
_MESSAGES = {
    "Spec": """1:specificationVersion:int32 2:description:Description 10:isUpdatable:bool
        200:pipelineClassifier:Opaque:Type 201:pipelineRegressor:Opaque:Type
        202:pipeline:Opaque:Type 303:neuralNetworkRegressor:Opaque:Type
        403:neuralNetworkClassifier:Opaque:Type 500:neuralNetwork:Opaque:Type
        502:mlProgram:Opaque:Type""",
    "Opaque": "",
    "Description": """1:input:*Feature 10:output:*Feature 11:predictedFeatureName:string
        12:predictedProbabilitiesName:string 13:state:*Feature 20:functions:*Signature
        21:defaultFunctionName:string 50:trainingInput:*Feature 100:metadata:Metadata""",
    "Signature": """1:name:string 2:input:*Feature 3:output:*Feature 4:predictedFeatureName:string
        5:predictedProbabilitiesName:string 6:state:*Feature""",
    "Metadata": """1:shortDescription:string 2:versionString:string 3:author:string 4:license:string
        100:userDefined:*Metadata.UserDefinedEntry""",
    "Metadata.UserDefinedEntry": "1:key:string 2:value:string",
    "Feature": "1:name:string 2:shortDescription:string 3:type:FeatureType",
    "FeatureType": """1:int64Type:Opaque:Type 2:doubleType:Opaque:Type 3:stringType:Opaque:Type
        4:imageType:Image:Type 5:multiArrayType:Array:Type 6:dictionaryType:Dictionary:Type
        7:sequenceType:Opaque:Type 8:stateType:State:Type 1000:isOptional:bool""",
    "Dictionary": "1:int64KeyType:Opaque:KeyType 2:stringKeyType:Opaque:KeyType",
    "State": "1:arrayType:Array:Type",
    "Image": """1:width:int64 2:height:int64 3:colorSpace:Image.ColorSpace
        21:enumeratedSizes:ImageSizes:SizeFlexibility
        31:imageSizeRange:ImageRanges:SizeFlexibility""",
    "ImageSizes": "1:sizes:*ImageSize",
    "ImageSize": "1:width:uint64 2:height:uint64",
    "ImageRanges": "1:widthRange:Range 2:heightRange:Range",
    "Array": """1:shape:*int64 2:dataType:Array.ArrayDataType
        21:enumeratedShapes:Shapes:ShapeFlexibility 31:shapeRange:Ranges:ShapeFlexibility
        41:intDefaultValue:int32:defaultOptionalValue
        51:floatDefaultValue:float:defaultOptionalValue
        61:doubleDefaultValue:double:defaultOptionalValue""",
    "Shapes": "1:shapes:*Shape",
    "Shape": "1:shape:*int64",
    "Ranges": "1:sizeRanges:*Range",
    "Range": "1:lowerBound:uint64 2:upperBound:int64",
    # The same bytes as `Spec`, with the program opened.
    "Model": """2:description:Description 200:pipeline_classifier:Wrapped
        201:pipeline_regressor:Wrapped 202:pipeline:Pipeline 303:network_regressor:bytes
        403:network_classifier:bytes 500:network:bytes 502:program:Program""",
    "Wrapped": "1:pipeline:Pipeline",
    "Pipeline": "1:models:*Model",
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
_ENUMS = {
    "Image.ColorSpace": "0:INVALID_COLOR_SPACE 10:GRAYSCALE 20:RGB 30:BGR 40:GRAYSCALE_FLOAT16",
    "Array.ArrayDataType": """0:INVALID_ARRAY_DATA_TYPE 65552:FLOAT16 65568:FLOAT32 65600:DOUBLE
        131080:INT8 131104:INT32""",
}


def _add_field(message: Message, entry: str) -> None:
    number, name, spelled, *oneof = entry.split(":")
    kind = spelled.lstrip("*")
    field = message.field.add(name=name, number=int(number))
    field.label = field.LABEL_OPTIONAL if kind == spelled else field.LABEL_REPEATED
    if kind in _MESSAGES or kind in _ENUMS:
        field.type = field.TYPE_ENUM if kind in _ENUMS else field.TYPE_MESSAGE
        field.type_name = f".{kind}"
    else:
        field.type = getattr(field, f"TYPE_{kind.upper()}")
    if oneof:
        if oneof[0] not in [declared.name for declared in message.oneof_decl]:
            message.oneof_decl.add(name=oneof[0])
        field.oneof_index = len(message.oneof_decl) - 1


@functools.cache
def _pool() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="coreml.proto", syntax="proto3")
    messages: dict[str, Message] = {}
    for name, fields in _MESSAGES.items():
        outer, _, inner = name.partition(".")
        if inner:  # protobuf's spelling of a map.
            messages[name] = messages[outer].nested_type.add(name=inner)
            messages[name].options.map_entry = True
        else:
            messages[name] = file.message_type.add(name=name)
        for entry in fields.split():
            _add_field(messages[name], entry)
    for name, values in _ENUMS.items():
        outer, _, inner = name.partition(".")
        enum = messages[outer].enum_type.add(name=inner)
        for number, label in (entry.split(":") for entry in values.split()):
            enum.value.add(name=label, number=int(number))
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


@functools.cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))
