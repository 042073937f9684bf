; Whether some NumPy arrays have the dtypes, shapes and strides that a table describes.
;
; The table holds a description for each: [dtype, rank, flags, sizes..., strides...]. Dtypes are
; compared by address, and the flags are those that must be set.

; The fields of NumPy's array object, whose order is part of its stable binary interface.
%Array = type { ptr, i32, ptr, ptr, ptr, ptr, i32 }  ; data, rank, sizes, strides, base, dtype, flags
%Description = type { ptr, i64, i64, [0 x i64] }

declare ptr @PyBool_FromLong(i64)

define ptr @matches(ptr %self, ptr %arrays, i64 %count) {
entry:
  %table_slot = getelementptr i8, ptr %self, i64 $array_data
  %table = load ptr, ptr %table_slot
  br label %next
next:
  %index = phi i64 [ 0, %entry ], [ %following, %passed ]
  %description = phi ptr [ %table, %entry ], [ %after, %passed ]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %fields, label %answer
fields:
  %slot = getelementptr ptr, ptr %arrays, i64 %index
  %object = load ptr, ptr %slot
  %array = getelementptr i8, ptr %object, i64 $array_data
  %own = load %Array, ptr %array
  %own_rank = extractvalue %Array %own, 1
  %sizes = extractvalue %Array %own, 2
  %strides = extractvalue %Array %own, 3
  %own_dtype = extractvalue %Array %own, 5
  %expected = load %Description, ptr %description
  %dtype = extractvalue %Description %expected, 0
  %rank = extractvalue %Description %expected, 1
  %wide_rank = sext i32 %own_rank to i64
  %same_rank = icmp eq i64 %wide_rank, %rank
  %same_dtype = icmp eq ptr %own_dtype, %dtype
  %own_flags = extractvalue %Array %own, 6
  %wide_flags = zext i32 %own_flags to i64
  %flags = extractvalue %Description %expected, 2
  %set = and i64 %wide_flags, %flags
  %has_flags = icmp eq i64 %set, %flags
  %same_type = and i1 %same_rank, %same_dtype
  %same_fields = and i1 %same_type, %has_flags
  br i1 %same_fields, label %axes, label %answer
axes:
  %axis = phi i64 [ 0, %fields ], [ %next_axis, %compare ]
  %more_axes = icmp slt i64 %axis, %rank
  br i1 %more_axes, label %compare, label %passed
compare:
  %size_slot = getelementptr i64, ptr %sizes, i64 %axis
  %stride_slot = getelementptr i64, ptr %strides, i64 %axis
  %expected_size_slot = getelementptr %Description, ptr %description, i64 0, i32 3, i64 %axis
  %expected_stride_slot = getelementptr i64, ptr %expected_size_slot, i64 %rank
  %size = load i64, ptr %size_slot
  %stride = load i64, ptr %stride_slot
  %expected_size = load i64, ptr %expected_size_slot
  %expected_stride = load i64, ptr %expected_stride_slot
  %same_size = icmp eq i64 %size, %expected_size
  %same_stride = icmp eq i64 %stride, %expected_stride
  %same_axis = and i1 %same_size, %same_stride
  %next_axis = add i64 %axis, 1
  br i1 %same_axis, label %axes, label %answer
passed:
  %words = mul i64 %rank, 2
  %after = getelementptr %Description, ptr %description, i64 0, i32 3, i64 %words
  %following = add i64 %index, 1
  br label %next
answer:
  %all = phi i64 [ 1, %next ], [ 0, %fields ], [ 0, %compare ]
  %result = call ptr @PyBool_FromLong(i64 %all)
  ret ptr %result
}
