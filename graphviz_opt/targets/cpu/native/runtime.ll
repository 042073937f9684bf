; Runs a table of kernel launches, sharing each launch among a pool of threads.
; threads.py fills in each $name and owns the pool's memory.
;
; A table is [count, whether to release the GIL, pool, launches...], and a launch is
; [kernel, units of work, units in a chunk, length of this entry, the kernel's arguments...].
;
; A pool is 64-bit words, with what different threads write on different cache lines:
;    0  the unclaimed chunks: the first in the low half, and the end in the high half
;    8  launch     9  arrays
;   16  chunks finished by workers
;   24  1 while a caller is using the pool     25  number of workers
;   32 + 16 w  a worker: 1 while asleep, its lock, its scratch memory, its pool

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare void @Py_IncRef(ptr)
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i64 @llvm.smin.i64(i64, i64)
declare void @llvm.x86.sse2.pause()
declare i32 @$give_way()

define internal i64 @word(ptr %base, i64 %index) {
  %address = getelementptr i64, ptr %base, i64 %index
  %value = load i64, ptr %address
  ret i64 %value
}

define internal ptr @pointer(ptr %base, i64 %index) {
  %address = getelementptr i64, ptr %base, i64 %index
  %value = load ptr, ptr %address
  ret ptr %value
}

define internal ptr @data_of(ptr %array) {
  %address = getelementptr i8, ptr %array, i64 $array_data
  %data = load ptr, ptr %address
  ret ptr %data
}

; Claims a chunk, or returns -1. The caller takes from the front and workers from the back, so a
; thread tends to meet the same part of an array in one kernel after another.
define internal i64 @claim(ptr %pool, i1 %from_front) {
entry:
  br label %look
look:
  %range = load atomic i64, ptr %pool acquire, align 8
  %first = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %any = icmp ult i64 %first, %end
  br i1 %any, label %try, label %none
try:
  %change = select i1 %from_front, i64 1, i64 -4294967296
  %rest = add i64 %range, %change
  %outcome = cmpxchg ptr %pool, i64 %range, i64 %rest acq_rel acquire
  %won = extractvalue { i64, i1 } %outcome, 1
  br i1 %won, label %claimed, label %look
claimed:
  %last = sub i64 %end, 1
  %chunk = select i1 %from_front, i64 %first, i64 %last
  ret i64 %chunk
none:
  ret i64 -1
}

define internal void @run_units(ptr %launch, ptr %arrays, i64 %chunk, i64 %size, ptr %scratch) {
  %kernel = load ptr, ptr %launch
  %units = call i64 @word(ptr %launch, i64 1)
  %arguments = getelementptr i64, ptr %launch, i64 4
  %begin = mul i64 %chunk, %size
  %next = add i64 %begin, %size
  %end = call i64 @llvm.smin.i64(i64 %next, i64 %units)
  call void %kernel(ptr %arguments, ptr %arrays, i64 %begin, i64 %end, ptr %scratch)
  ret void
}

; A worker spins for a moment after its last chunk, and then sleeps. It is never waited for unless
; it holds a chunk, so one that wakes late, or not at all, delays nobody.
define void @work(ptr %worker) {
entry:
  %lock = call ptr @pointer(ptr %worker, i64 1)
  %scratch = call ptr @pointer(ptr %worker, i64 2)
  %pool = call ptr @pointer(ptr %worker, i64 3)
  %finished = getelementptr i64, ptr %pool, i64 16
  br label %sleep
sleep:
  store atomic i64 1, ptr %worker seq_cst, align 8
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %look
look:
  %idle = phi i64 [ 0, %sleep ], [ 0, %run ], [ %longer, %wait ]
  %chunk = call i64 @claim(ptr %pool, i1 false)
  %got = icmp sge i64 %chunk, 0
  br i1 %got, label %run, label %wait
run:
  %launch = call ptr @pointer(ptr %pool, i64 8)
  %arrays = call ptr @pointer(ptr %pool, i64 9)
  %size = call i64 @word(ptr %launch, i64 2)
  call void @run_units(ptr %launch, ptr %arrays, i64 %chunk, i64 %size, ptr %scratch)
  atomicrmw add ptr %finished, i64 1 release
  br label %look
wait:
  $pause
  %longer = add i64 %idle, 1
  %patient = icmp ult i64 %longer, $spins
  br i1 %patient, label %look, label %sleep
}

define internal void @wake(ptr %pool) {
entry:
  %count = call i64 @word(ptr %pool, i64 25)
  br label %next
next:
  %index = phi i64 [ 0, %entry ], [ %following, %done ]
  %scaled = mul i64 %index, 16
  %offset = add i64 %scaled, 32
  %worker = getelementptr i64, ptr %pool, i64 %offset
  %was = atomicrmw xchg ptr %worker, i64 0 seq_cst
  %asleep = icmp ne i64 %was, 0
  br i1 %asleep, label %rouse, label %done
rouse:
  %lock = call ptr @pointer(ptr %worker, i64 1)
  call void @PyThread_release_lock(ptr %lock)
  br label %done
done:
  %following = add i64 %index, 1
  %more = icmp ult i64 %following, %count
  br i1 %more, label %next, label %exit
exit:
  ret void
}

define internal void @share(ptr %pool, ptr %launch, ptr %arrays, ptr %scratch) {
entry:
  %units = call i64 @word(ptr %launch, i64 1)
  %size = call i64 @word(ptr %launch, i64 2)
  %all_but_one = sub i64 %units, 1
  %whole = udiv i64 %all_but_one, %size
  %chunks = add i64 %whole, 1
  %launch_slot = getelementptr i64, ptr %pool, i64 8
  %arrays_slot = getelementptr i64, ptr %pool, i64 9
  %finished = getelementptr i64, ptr %pool, i64 16
  store ptr %launch, ptr %launch_slot
  store ptr %arrays, ptr %arrays_slot
  store atomic i64 0, ptr %finished monotonic, align 8
  %range = shl i64 %chunks, 32
  store atomic i64 %range, ptr %pool release, align 8
  call void @wake(ptr %pool)
  br label %look
look:
  %theirs = phi i64 [ %chunks, %entry ], [ %fewer, %run ]
  %chunk = call i64 @claim(ptr %pool, i1 true)
  %got = icmp sge i64 %chunk, 0
  br i1 %got, label %run, label %wait
run:
  call void @run_units(ptr %launch, ptr %arrays, i64 %chunk, i64 %size, ptr %scratch)
  %fewer = sub i64 %theirs, 1
  br label %look
wait:
  %idle = phi i64 [ 0, %look ], [ %longer, %spin ], [ 0, %yield ]
  %count = load atomic i64, ptr %finished acquire, align 8
  %all = icmp eq i64 %count, %theirs
  br i1 %all, label %exit, label %spin
spin:
  $pause
  %longer = add i64 %idle, 1
  %patient = icmp ult i64 %longer, $spins
  br i1 %patient, label %wait, label %yield
yield:
  call i32 @$give_way()
  br label %wait
exit:
  ret void
}

; A caller that finds the pool in use, or a launch of one chunk, runs on its own thread.
define internal void @run_launch(ptr %pool, ptr %launch, ptr %arrays, ptr %scratch) {
entry:
  %units = call i64 @word(ptr %launch, i64 1)
  %size = call i64 @word(ptr %launch, i64 2)
  %several = icmp ult i64 %size, %units
  br i1 %several, label %count, label %alone
count:
  %workers = call i64 @word(ptr %pool, i64 25)
  %helped = icmp ne i64 %workers, 0
  br i1 %helped, label %try, label %alone
try:
  %in_use = getelementptr i64, ptr %pool, i64 24
  %was = atomicrmw xchg ptr %in_use, i64 1 acquire
  %free = icmp eq i64 %was, 0
  br i1 %free, label %together, label %alone
together:
  call void @share(ptr %pool, ptr %launch, ptr %arrays, ptr %scratch)
  store atomic i64 0, ptr %in_use release, align 8
  ret void
alone:
  call void @run_units(ptr %launch, ptr %arrays, i64 0, i64 %units, ptr %scratch)
  ret void
}

; A Python built-in function, bound to a table. It takes arrays, and last an arena that starts
; with the caller's scratch memory.
define ptr @run_table(ptr %self, ptr %arrays, i64 %array_count) {
entry:
  %table = call ptr @data_of(ptr %self)
  %count = call i64 @word(ptr %table, i64 0)
  %is_long = call i64 @word(ptr %table, i64 1)
  %pool = call ptr @pointer(ptr %table, i64 2)
  %first = getelementptr i64, ptr %table, i64 3
  %last = sub i64 %array_count, 1
  %arena = call ptr @pointer(ptr %arrays, i64 %last)
  %scratch = call ptr @data_of(ptr %arena)
  %releases = icmp ne i64 %is_long, 0
  br i1 %releases, label %release, label %start
release:
  %saved = call ptr @PyEval_SaveThread()
  br label %start
start:
  %state = phi ptr [ null, %entry ], [ %saved, %release ]
  br label %next
next:
  %index = phi i64 [ 0, %start ], [ %following, %next ]
  %launch = phi ptr [ %first, %start ], [ %after, %next ]
  call void @run_launch(ptr %pool, ptr %launch, ptr %arrays, ptr %scratch)
  %length = call i64 @word(ptr %launch, i64 3)
  %after = getelementptr i64, ptr %launch, i64 %length
  %following = add i64 %index, 1
  %more = icmp ult i64 %following, %count
  br i1 %more, label %next, label %finish
finish:
  br i1 %releases, label %restore, label %exit
restore:
  call void @PyEval_RestoreThread(ptr %state)
  br label %exit
exit:
  call void @Py_IncRef(ptr %self)
  ret ptr %self
}
