; The part of a launch that runs without Python: packing arguments, and the pool of workers.
;
; A launch starts on its caller, which keeps the GIL. Kernels burn fuel as they loop, and call
; `poll` when it runs out. The first poll, or a launch that is plainly large, releases the GIL and
; offers the job to the idle workers. All then claim chunks of blocks in index order. If a kernel
; cannot tell that order, a large launch is cut into regions and each worker begins with its own:
; launch after launch it then finds the same data in its cache. A cooperative grid is run in several
; such passes over its blocks.

%Job = type {
  [16 x i64],       ; 0: the blocks claimed in each region
  i64,              ; 1: the regions
  i64,              ; 2: 0 while running; 1 stopped, 2 out of memory
  i64,              ; 3: the workers that have been offered the job and are not yet done
  ptr,              ; 4: the records for the host, newest first
  i64,              ; 5: how many of those there are
  i64,              ; 6: the blocks in all
  ptr,              ; 7: the %Kernel
  ptr,              ; 8: a flag by which the host cancels the job, or null
  [0 x i64]         ; 9: the geometry and the parameters
}
%Kernel = type {
  ptr,  ; 0: the code
  i64,  ; 1: bytes of scratch memory, before dynamic shared memory
  i64,  ; 2: fuel for a block, outside loops
  i64,  ; 3: the smallest chunk, of which chunks and regions are multiples
  i64,  ; 4: the largest chunk
  i64,  ; 5: the words of the geometry and the parameters
  i64,  ; 6: the most regions, from 1 to 16
  ptr   ; 7: null, or the function that prepares another pass and tells whether there is one
}
%Worker = type {
  i64,  ; 0: fuel
  ptr,  ; 1: @poll
  ptr,  ; 2: @report
  ptr,  ; 3: the job
  ptr,  ; 4: the Python function that takes records. Null in all but the caller.
  ptr,  ; 5: the caller's thread state, once it has released the GIL
  i64,  ; 6: polls so far
  i64,  ; 7: whether Python has raised
  ptr,  ; 8: @nap
  ptr   ; 9: the thread state of a caller that had no GIL to begin with
}
; A state is 0 not started, 1 spinning, 2 asleep, 3 busy, or the address of a job on offer.
%Mailbox = type { i64, ptr, [14 x i64] }  ; The state, and the lock that the worker sleeps on.

; Python fills these in.
@workers = global i64 0
@mailboxes = global ptr null
@main_thread = global i64 0
@held_lock = global ptr null
@ndarray_type = global ptr null
@int_type = global ptr null
@float_type = global ptr null
@none = global ptr null

declare ptr @malloc(i64)
declare ptr @calloc(i64, i64)
declare void @free(ptr)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)
declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.umax.i64(i64, i64)
declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare i32 @PyErr_CheckSignals()
declare ptr @PyErr_NoMemory()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare double @PyFloat_AsDouble(ptr)
declare ptr @PyBytes_AsString(ptr)
declare i64 @PyBytes_Size(ptr)
declare i64 @PyLong_AsUnsignedLongLongMask(ptr)
declare ptr @PyLong_FromVoidPtr(ptr)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare i64 @PyTuple_Size(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare i32 @PyThread_acquire_lock_timed(ptr, i64, i32)
declare void @PyThread_release_lock(ptr)
declare void @PyThread_free_lock(ptr)
declare $ulong @PyThread_get_thread_ident()
declare $ulong @PyThread_start_new_thread(ptr, ptr)

; launch(kernel: bytes, geometry: bytes, arguments: tuple, cancel: int, take_records), as
; METH_FASTCALL. Each argument is an int, a float, a NumPy array or whole words of bytes.
define ptr @launch(ptr %self, ptr %args, i64 %count) {
  %worker = alloca %Worker
  %five = load [5 x ptr], ptr %args
  %kernel.object = extractvalue [5 x ptr] %five, 0
  %geometry = extractvalue [5 x ptr] %five, 1
  %arguments = extractvalue [5 x ptr] %five, 2
  %cancel.object = extractvalue [5 x ptr] %five, 3
  %take = extractvalue [5 x ptr] %five, 4
  %kernel = call ptr @PyBytes_AsString(ptr %kernel.object)
  %words.at = getelementptr %Kernel, ptr %kernel, i64 0, i32 5
  %word.count = load i64, ptr %words.at
  ; On the heap, since at exit Python may end a daemon thread while its helpers still run.
  %end = getelementptr %Job, ptr null, i64 0, i32 9, i64 %word.count
  %size = ptrtoint ptr %end to i64
  %job = call ptr @malloc(i64 %size)
  %is.refused = icmp eq ptr %job, null
  br i1 %is.refused, label %starved, label %prepare
prepare:
  %words = getelementptr %Job, ptr %job, i64 0, i32 9
  call void @pack(ptr %words, ptr %geometry, ptr %arguments)
  %cancel.number = call i64 @PyLong_AsUnsignedLongLongMask(ptr %cancel.object)
  %cancel = inttoptr i64 %cancel.number to ptr
  call void @enlist(ptr %worker, ptr %job, ptr %take)
  call void @run(ptr %worker, ptr %job, ptr %kernel, ptr %cancel)
  %thread.at = getelementptr %Worker, ptr %worker, i64 0, i32 5
  %thread = load ptr, ptr %thread.at
  %was.alone = icmp eq ptr %thread, null
  br i1 %was.alone, label %finish, label %return
return:
  call void @PyEval_RestoreThread(ptr %thread)
  br label %finish
finish:
  call void @deliver(ptr %worker, ptr %job)
  %result = call ptr @conclude(ptr %worker, ptr %job)
  ret ptr %result
starved:
  %error = call ptr @PyErr_NoMemory()
  ret ptr %error
}

; Run every pass of a job whose words are filled in, and wait for its helpers.
define internal void @run(ptr %worker, ptr %job, ptr %kernel, ptr %cancel) {
  %words = getelementptr %Job, ptr %job, i64 0, i32 9
  %grid = load [3 x i64], ptr %words
  %x = extractvalue [3 x i64] %grid, 0
  %y = extractvalue [3 x i64] %grid, 1
  %z = extractvalue [3 x i64] %grid, 2
  %xy = mul i64 %x, %y
  %blocks = mul i64 %xy, %z
  store [16 x i64] zeroinitializer, ptr %job
  %regions = call i64 @count_regions(ptr %kernel, i64 %blocks)
  %regions.at = getelementptr %Job, ptr %job, i64 0, i32 1
  store i64 %regions, ptr %regions.at
  %state = getelementptr %Job, ptr %job, i64 0, i32 2
  store [4 x i64] zeroinitializer, ptr %state
  %blocks.at = getelementptr %Job, ptr %job, i64 0, i32 6
  store i64 %blocks, ptr %blocks.at
  %kernel.at = getelementptr %Job, ptr %job, i64 0, i32 7
  store ptr %kernel, ptr %kernel.at
  %cancel.at = getelementptr %Job, ptr %job, i64 0, i32 8
  store ptr %cancel, ptr %cancel.at
  br label %pass
pass:
  call void @work(ptr %worker, ptr %job, i64 0)
  %thread.at = getelementptr %Worker, ptr %worker, i64 0, i32 5
  %thread = load ptr, ptr %thread.at
  %was.alone = icmp eq ptr %thread, null
  br i1 %was.alone, label %passed, label %shared
shared:
  call void @await_helpers(ptr %worker, ptr %job)
  br label %passed
passed:
  %next.pass.at = getelementptr %Kernel, ptr %kernel, i64 0, i32 7
  %next.pass = load ptr, ptr %next.pass.at
  %so.far = load i64, ptr %state
  %has.passes = icmp ne ptr %next.pass, null
  %is.running = icmp eq i64 %so.far, 0
  %may.repeat = and i1 %has.passes, %is.running
  br i1 %may.repeat, label %ask, label %over
ask:
  %is.unfinished = call i1 %next.pass(ptr %words)
  br i1 %is.unfinished, label %rewind, label %over
rewind:
  store [16 x i64] zeroinitializer, ptr %job
  br i1 %was.alone, label %pass, label %invite
invite:
  call void @offer(ptr %job, i1 false)
  br label %pass
over:
  ret void
}

; With the GIL: free a job, and give what Python gets for it.
define internal ptr @conclude(ptr %worker, ptr %job) {
  %state = getelementptr %Job, ptr %job, i64 0, i32 2
  %how = load i64, ptr %state
  call void @free(ptr %job)
  %raised.at = getelementptr %Worker, ptr %worker, i64 0, i32 7
  %raised = load i64, ptr %raised.at
  %has.raised = icmp ne i64 %raised, 0
  br i1 %has.raised, label %fail, label %unraised
unraised:
  %is.starved = icmp eq i64 %how, 2
  br i1 %is.starved, label %starved, label %succeed
starved:
  call ptr @PyErr_NoMemory()
  br label %fail
fail:
  ret ptr null
succeed:
  %none = load ptr, ptr @none
  call void @Py_IncRef(ptr %none)
  ret ptr %none
}

define internal void @pack(ptr %words, ptr %geometry, ptr %arguments) {
entry:
  %count = call i64 @PyTuple_Size(ptr %arguments)
  br label %item
item:
  %object = phi ptr [%geometry, %entry], [%following, %fetch]
  %to = phi ptr [%words, %entry], [%after, %fetch]
  %position = phi i64 [0, %entry], [%next.position, %fetch]
  %fields = getelementptr i8, ptr %object, i64 $object_header
  %type.at = getelementptr ptr, ptr %fields, i64 -1
  %type = load ptr, ptr %type.at
  %second = getelementptr i64, ptr %to, i64 1
  %ndarray = load ptr, ptr @ndarray_type
  %is.array = icmp eq ptr %type, %ndarray
  br i1 %is.array, label %array, label %not.array
array:  ; NumPy's PyArrayObject begins with its data, rank, shape and strides.
  %layout = load {i64, i32, ptr, ptr}, ptr %fields
  %data = extractvalue {i64, i32, ptr, ptr} %layout, 0
  %rank = extractvalue {i64, i32, ptr, ptr} %layout, 1
  %shape = extractvalue {i64, i32, ptr, ptr} %layout, 2
  %strides = extractvalue {i64, i32, ptr, ptr} %layout, 3
  store i64 %data, ptr %to
  %axes = zext i32 %rank to i64
  %axis.bytes = mul i64 %axes, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %second, ptr %shape, i64 %axis.bytes, i1 false)
  %after.shape = getelementptr i64, ptr %second, i64 %axes
  call void @llvm.memcpy.p0.p0.i64(ptr %after.shape, ptr %strides, i64 %axis.bytes, i1 false)
  %after.strides = getelementptr i64, ptr %after.shape, i64 %axes
  br label %packed
not.array:
  %int = load ptr, ptr @int_type
  %is.int = icmp eq ptr %type, %int
  br i1 %is.int, label %integer, label %not.integer
integer:
  %bits = call i64 @PyLong_AsUnsignedLongLongMask(ptr %object)
  store i64 %bits, ptr %to
  br label %packed
not.integer:
  %float = load ptr, ptr @float_type
  %is.float = icmp eq ptr %type, %float
  br i1 %is.float, label %real, label %bytes
real:
  %number = call double @PyFloat_AsDouble(ptr %object)
  store double %number, ptr %to
  br label %packed
bytes:
  %from = call ptr @PyBytes_AsString(ptr %object)
  %size = call i64 @PyBytes_Size(ptr %object)
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %size, i1 false)
  %after.bytes = getelementptr i8, ptr %to, i64 %size
  br label %packed
packed:
  %after = phi ptr [%after.strides, %array], [%second, %integer], [%second, %real], [%after.bytes, %bytes]
  %is.done = icmp eq i64 %position, %count
  br i1 %is.done, label %done, label %fetch
fetch:
  %following = call ptr @PyTuple_GetItem(ptr %arguments, i64 %position)
  %next.position = add i64 %position, 1
  br label %item
done:
  ret void
}

; One for each thread, as long as each holds several of the smallest chunks.
define internal i64 @count_regions(ptr %kernel.at, i64 %blocks) {
  %kernel = load %Kernel, ptr %kernel.at
  %smallest = extractvalue %Kernel %kernel, 3
  %most = extractvalue %Kernel %kernel, 6
  %helpers = load i64, ptr @workers
  %threads = add i64 %helpers, 1
  %wanted = call i64 @llvm.umin.i64(i64 %threads, i64 %most)
  %several = mul i64 %smallest, 4
  %enough = mul i64 %several, %wanted
  %is.large = icmp uge i64 %blocks, %enough
  %regions = select i1 %is.large, i64 %wanted, i64 1
  ret i64 %regions
}

define internal void @enlist(ptr %worker, ptr %job, ptr %take) {
  %fresh = insertvalue %Worker {i64 $first_fuel, ptr @poll, ptr @report, ptr null, ptr null, ptr null, i64 0, i64 0, ptr @nap, ptr null}, ptr %job, 3
  %ready = insertvalue %Worker %fresh, ptr %take, 4
  store %Worker %ready, ptr %worker
  ret void
}

; Claim and run chunks, from each region in turn, until none is left. They shrink towards its end.
define internal void @work(ptr %worker, ptr %job, i64 %rank) {
entry:
  %state = getelementptr %Job, ptr %job, i64 0, i32 2
  %fixed.at = getelementptr %Job, ptr %job, i64 0, i32 6
  %fixed = load {i64, ptr}, ptr %fixed.at
  %blocks = extractvalue {i64, ptr} %fixed, 0
  %kernel.at = extractvalue {i64, ptr} %fixed, 1
  %launch = getelementptr %Job, ptr %job, i64 0, i32 9
  %kernel = load %Kernel, ptr %kernel.at
  %code = extractvalue %Kernel %kernel, 0
  %static = extractvalue %Kernel %kernel, 1
  %block.fuel = extractvalue %Kernel %kernel, 2
  %smallest = extractvalue %Kernel %kernel, 3
  %largest = extractvalue %Kernel %kernel, 4
  %needs.scratch = icmp ne i64 %static, 0
  br i1 %needs.scratch, label %allocate, label %begin
allocate:
  %dynamic.at = getelementptr i64, ptr %launch, i64 3
  %dynamic = load i64, ptr %dynamic.at
  %size = add i64 %static, %dynamic
  %roomy = add i64 %size, 192  ; To align it, and for the register that a packed store overshoots by.
  %allocated = call ptr @malloc(i64 %roomy)
  %is.refused = icmp eq ptr %allocated, null
  br i1 %is.refused, label %starved, label %clear
clear:  ; Not the dynamic shared memory, which may be much and mostly unused.
  %with.gap = add i64 %static, 128
  call void @llvm.memset.p0.i64(ptr %allocated, i8 0, i64 %with.gap, i1 false)
  br label %begin
starved:
  store atomic i64 2, ptr %state monotonic, align 8
  ret void
begin:
  %memory = phi ptr [null, %entry], [%allocated, %clear]
  %address = ptrtoint ptr %memory to i64
  %negated = sub i64 0, %address
  %gap = and i64 %negated, 127
  %scratch = getelementptr i8, ptr %memory, i64 %gap
  %helpers = load i64, ptr @workers
  %regions.at = getelementptr %Job, ptr %job, i64 0, i32 1
  %regions = load i64, ptr %regions.at
  %round = mul i64 %regions, %smallest
  %rounded = add i64 %blocks, %round
  %rounded.up = sub i64 %rounded, 1
  %rounds = udiv i64 %rounded.up, %round
  %roomy.size = mul i64 %rounds, %smallest
  %region.size = call i64 @llvm.umin.i64(i64 %roomy.size, i64 %blocks)
  %rivals = udiv i64 %helpers, %regions
  %scaled = mul i64 %rivals, 4
  %shares = add i64 %scaled, 4
  %counted = call i64 @llvm.umin.i64(i64 %blocks, i64 $first_fuel)
  %least.work = mul i64 %counted, %block.fuel
  %is.large = icmp uge i64 %least.work, $first_fuel
  br i1 %is.large, label %share.out, label %region
share.out:
  %first.fuel = call i64 @poll(ptr %worker)
  store i64 %first.fuel, ptr %worker
  br label %region
region:
  %turn = phi i64 [0, %begin], [0, %share.out], [%next.turn, %move.on]
  %position = add i64 %rank, %turn
  %number = urem i64 %position, %regions
  %cursor = getelementptr i64, ptr %job, i64 %number
  %start = mul i64 %number, %region.size
  %rest = sub i64 %blocks, %start
  %length = call i64 @llvm.smin.i64(i64 %rest, i64 %region.size)
  br label %claim
move.on:
  %next.turn = add i64 %turn, 1
  %is.last = icmp eq i64 %next.turn, %regions
  br i1 %is.last, label %done, label %region
claim:
  %claimed = load atomic i64, ptr %cursor monotonic, align 8
  %left = sub i64 %length, %claimed
  %how = load atomic i64, ptr %state monotonic, align 8
  %is.stopped = icmp ne i64 %how, 0
  %is.spent = icmp sle i64 %left, 0
  %is.over = or i1 %is.stopped, %is.spent
  br i1 %is.over, label %move.on, label %try
try:
  %share = udiv i64 %left, %shares
  ; The caller begins with a sample, from which it tells early whether the launch is long.
  %thread.at = getelementptr %Worker, ptr %worker, i64 0, i32 5
  %thread = load ptr, ptr %thread.at
  %has.gil = icmp eq ptr %thread, null
  %progress = or i64 %rank, %claimed
  %is.first = icmp eq i64 %progress, 0
  %is.sample = and i1 %has.gil, %is.first
  %wanted = select i1 %is.sample, i64 0, i64 %share
  %lowered = call i64 @llvm.umin.i64(i64 %wanted, i64 %largest)
  %excess = urem i64 %lowered, %smallest
  %even = sub i64 %lowered, %excess
  %raised = call i64 @llvm.umax.i64(i64 %even, i64 %smallest)
  %chunk = call i64 @llvm.umin.i64(i64 %raised, i64 %left)
  %with.chunk = add i64 %claimed, %chunk
  %attempt = cmpxchg ptr %cursor, i64 %claimed, i64 %with.chunk monotonic monotonic
  %is.ours = extractvalue {i64, i1} %attempt, 1
  br i1 %is.ours, label %run, label %claim
run:
  %first = add i64 %start, %claimed
  %last = add i64 %first, %chunk
  call void %code(ptr %worker, ptr %launch, ptr %scratch, i64 %first, i64 %last)
  %spent = mul i64 %chunk, %block.fuel
  %had = load i64, ptr %worker
  %has = sub i64 %had, %spent
  store i64 %has, ptr %worker
  %burnt = sub i64 $first_fuel, %has
  %samples = udiv i64 %counted, %chunk
  %forecast = mul i64 %burnt, %samples
  %is.long = icmp sgt i64 %forecast, $first_fuel
  %calls.for.help = and i1 %is.sample, %is.long
  %is.empty = icmp slt i64 %has, 0
  %must.poll = or i1 %is.empty, %calls.for.help
  br i1 %must.poll, label %refuel, label %claim
refuel:
  %fuel = call i64 @poll(ptr %worker)
  store i64 %fuel, ptr %worker
  br label %claim
done:
  call void @free(ptr %memory)
  ret void
}

; Give new fuel, or 0 if the job is to stop.
define internal i64 @poll(ptr %worker) {
  %self = load %Worker, ptr %worker
  %job = extractvalue %Worker %self, 3
  %take = extractvalue %Worker %self, 4
  %thread = extractvalue %Worker %self, 5
  %is.caller = icmp ne ptr %take, null
  br i1 %is.caller, label %caller, label %answer
caller:
  %has.gil = icmp eq ptr %thread, null
  call void @offer(ptr %job, i1 %has.gil)
  br i1 %has.gil, label %release, label %attend
release:
  %outer = extractvalue %Worker %self, 9
  %is.released = icmp ne ptr %outer, null
  br i1 %is.released, label %released, label %save
save:
  %own = call ptr @PyEval_SaveThread()
  br label %released
released:
  %saved = phi ptr [%outer, %release], [%own, %save]
  %thread.at = getelementptr %Worker, ptr %worker, i64 0, i32 5
  store ptr %saved, ptr %thread.at
  br label %answer
attend:
  call void @attend_to_python(ptr %worker, ptr %job, i64 31)
  br label %answer
answer:
  %state = getelementptr %Job, ptr %job, i64 0, i32 2
  %how = load atomic i64, ptr %state monotonic, align 8
  %is.running = icmp eq i64 %how, 0
  %fuel = select i1 %is.running, i64 $later_fuel, i64 0
  ret i64 %fuel
}

; The caller's duties while the GIL is released: cancellation, records, and now and then signals.
define internal void @attend_to_python(ptr %worker, ptr %job, i64 %period) {
  %state = getelementptr %Job, ptr %job, i64 0, i32 2
  %cancel.at = getelementptr %Job, ptr %job, i64 0, i32 8
  %cancel = load ptr, ptr %cancel.at
  %can.cancel = icmp ne ptr %cancel, null
  br i1 %can.cancel, label %look, label %count
look:
  %flag = load atomic i64, ptr %cancel monotonic, align 8
  %is.cancelled = icmp ne i64 %flag, 0
  br i1 %is.cancelled, label %stop, label %count
count:
  %polls.at = getelementptr %Worker, ptr %worker, i64 0, i32 6
  %before = load i64, ptr %polls.at
  %polls = add i64 %before, 1
  store i64 %polls, ptr %polls.at
  %phase = and i64 %polls, %period
  %is.due = icmp eq i64 %phase, 0
  %me = call $ulong @PyThread_get_thread_ident()
  %main = load $ulong, ptr @main_thread
  %is.main = icmp eq $ulong %me, %main
  %checks.signals = and i1 %is.due, %is.main
  %pending.at = getelementptr %Job, ptr %job, i64 0, i32 5
  %pending = load atomic i64, ptr %pending.at monotonic, align 8
  %has.records = icmp ne i64 %pending, 0
  %needs.gil = or i1 %checks.signals, %has.records
  br i1 %needs.gil, label %enter, label %done
enter:
  %thread.at = getelementptr %Worker, ptr %worker, i64 0, i32 5
  %thread = load ptr, ptr %thread.at
  call void @PyEval_RestoreThread(ptr %thread)
  call void @deliver(ptr %worker, ptr %job)
  %raised.at = getelementptr %Worker, ptr %worker, i64 0, i32 7
  %raised = load i64, ptr %raised.at
  %has.raised = icmp ne i64 %raised, 0
  br i1 %has.raised, label %leave, label %signals
signals:
  %status = call i32 @PyErr_CheckSignals()
  %wide = sext i32 %status to i64
  store i64 %wide, ptr %raised.at
  br label %leave
leave:
  %error = phi i64 [1, %enter], [%wide, %signals]
  call ptr @PyEval_SaveThread()
  %is.fine = icmp eq i64 %error, 0
  br i1 %is.fine, label %done, label %stop
stop:
  cmpxchg ptr %state, i64 0, i64 1 monotonic monotonic
  br label %done
done:
  ret void
}

; Add a record for the host. Only the first failure is kept, and it stops the job.
define internal void @report(ptr %worker, ptr %words, i64 %count, i64 %is.failure) {
entry:
  %self = load %Worker, ptr %worker
  %job = extractvalue %Worker %self, 3
  %take = extractvalue %Worker %self, 4
  %state = getelementptr %Job, ptr %job, i64 0, i32 2
  %pending.at = getelementptr %Job, ptr %job, i64 0, i32 5
  br label %wait
wait:  ; Helpers print no faster than the caller writes.
  %attempt = cmpxchg ptr %state, i64 0, i64 %is.failure monotonic monotonic
  %is.running = extractvalue {i64, i1} %attempt, 1
  br i1 %is.running, label %running, label %done
running:
  %pending = load atomic i64, ptr %pending.at monotonic, align 8
  %is.many = icmp ugt i64 %pending, 100000
  %is.helper = icmp eq ptr %take, null
  %is.line = icmp eq i64 %is.failure, 0
  %is.ahead = and i1 %is.many, %is.helper
  %must.wait = and i1 %is.ahead, %is.line
  br i1 %must.wait, label %rest, label %allocate
rest:
  call void @nap()
  br label %wait
allocate:
  %length = add i64 %count, 1
  %record = call ptr @calloc(i64 %length, i64 8)
  %is.refused = icmp eq ptr %record, null
  br i1 %is.refused, label %starved, label %fill
starved:
  store atomic i64 2, ptr %state monotonic, align 8
  br label %done
fill:
  %payload = getelementptr i64, ptr %record, i64 1
  %size = mul i64 %count, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %payload, ptr %words, i64 %size, i1 false)
  %head = getelementptr %Job, ptr %job, i64 0, i32 4
  atomicrmw add ptr %pending.at, i64 1 monotonic
  br label %push
push:
  %newest = load atomic ptr, ptr %head monotonic, align 8
  store ptr %newest, ptr %record
  %pushed = cmpxchg ptr %head, ptr %newest, ptr %record release monotonic
  %is.pushed = extractvalue {ptr, i1} %pushed, 1
  br i1 %is.pushed, label %done, label %push
done:
  ret void
}

; With the GIL: hand the records to Python, unless it has already raised, and free them.
define internal void @deliver(ptr %worker, ptr %job) {
entry:
  %head = getelementptr %Job, ptr %job, i64 0, i32 4
  %seen = load atomic ptr, ptr %head monotonic, align 8
  %is.empty = icmp eq ptr %seen, null
  br i1 %is.empty, label %done, label %detach
detach:
  %newest = atomicrmw xchg ptr %head, ptr null acquire
  %raised.at = getelementptr %Worker, ptr %worker, i64 0, i32 7
  %raised = load i64, ptr %raised.at
  %has.raised = icmp ne i64 %raised, 0
  br i1 %has.raised, label %release, label %call
call:
  %take.at = getelementptr %Worker, ptr %worker, i64 0, i32 4
  %take = load ptr, ptr %take.at
  %address = call ptr @PyLong_FromVoidPtr(ptr %newest)
  %result = call ptr @PyObject_CallOneArg(ptr %take, ptr %address)
  call void @Py_DecRef(ptr %address)
  call void @Py_DecRef(ptr %result)
  %has.failed = icmp eq ptr %result, null
  %flag = zext i1 %has.failed to i64
  store i64 %flag, ptr %raised.at
  br label %release
release:
  %record = phi ptr [%newest, %detach], [%newest, %call], [%older, %release]
  %older = load ptr, ptr %record
  call void @free(ptr %record)
  %pending.at = getelementptr %Job, ptr %job, i64 0, i32 5
  atomicrmw sub ptr %pending.at, i64 1 monotonic
  %is.last = icmp eq ptr %older, null
  br i1 %is.last, label %done, label %release
done:
  ret void
}

; Offer a job to idle workers, one for each block that is left. New ones need the GIL to start,
; so only the first offer starts any, and those that later passes will need too.
define internal void @offer(ptr %job, i1 %may.start) {
entry:
  %workers = load i64, ptr @workers
  %mailboxes = load ptr, ptr @mailboxes
  %helpers = getelementptr %Job, ptr %job, i64 0, i32 3
  %blocks.at = getelementptr %Job, ptr %job, i64 0, i32 6
  %blocks = load i64, ptr %blocks.at
  %claimed = load atomic i64, ptr %job monotonic, align 8
  %kernel.at = getelementptr %Job, ptr %job, i64 0, i32 7
  %kernel = load ptr, ptr %kernel.at
  %next.pass.at = getelementptr %Kernel, ptr %kernel, i64 0, i32 7
  %next.pass = load ptr, ptr %next.pass.at
  %has.passes = icmp ne ptr %next.pass, null
  %is.looking.ahead = and i1 %has.passes, %may.start
  %spent = select i1 %is.looking.ahead, i64 0, i64 %claimed
  %smallest.at = getelementptr %Kernel, ptr %kernel, i64 0, i32 3
  %smallest = load i64, ptr %smallest.at
  %first.chunk = call i64 @llvm.umin.i64(i64 %smallest, i64 %blocks)
  %taken = call i64 @llvm.umax.i64(i64 %spent, i64 %first.chunk)
  %wanted = sub i64 %blocks, %taken
  %offer = ptrtoint ptr %job to i64
  br label %next
next:
  %n = phi i64 [0, %entry], [%following, %continue]
  %have = load atomic i64, ptr %helpers monotonic, align 8
  %is.enough = icmp uge i64 %have, %wanted
  %is.last = icmp eq i64 %n, %workers
  %is.done = or i1 %is.enough, %is.last
  br i1 %is.done, label %done, label %look
look:
  %mailbox = getelementptr %Mailbox, ptr %mailboxes, i64 %n
  %lock.at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 1
  %state = load atomic i64, ptr %mailbox monotonic, align 8
  %is.idle = icmp ult i64 %state, 3
  %is.started = icmp ne i64 %state, 0
  %is.usable = or i1 %is.started, %may.start
  %is.free = and i1 %is.idle, %is.usable
  br i1 %is.free, label %post, label %continue
post:
  atomicrmw add ptr %helpers, i64 1 monotonic
  %attempt = cmpxchg ptr %mailbox, i64 %state, i64 %offer acq_rel monotonic
  %is.posted = extractvalue {i64, i1} %attempt, 1
  br i1 %is.posted, label %posted, label %missed
missed:
  atomicrmw sub ptr %helpers, i64 1 monotonic
  br label %look
posted:
  switch i64 %state, label %continue [i64 0, label %start  i64 2, label %wake]
start:
  %gil = call i32 @PyGILState_Ensure()
  %has.started = call i1 @start_worker(ptr %mailbox)
  call void @PyGILState_Release(i32 %gil)
  br i1 %has.started, label %continue, label %refused
refused:  ; The system is short of memory or threads. A later launch tries again.
  store atomic i64 0, ptr %mailbox release, align 8
  atomicrmw sub ptr %helpers, i64 1 monotonic
  br label %done
wake:
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  br label %continue
continue:
  %following = add i64 %n, 1
  br label %next
done:
  ret void
}

define internal i1 @start_worker(ptr %mailbox) {
  %lock = call ptr @PyThread_allocate_lock()
  %is.refused = icmp eq ptr %lock, null
  br i1 %is.refused, label %fail, label %start
start:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  %lock.at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 1
  store ptr %lock, ptr %lock.at
  %thread = call $ulong @PyThread_start_new_thread(ptr @serve, ptr %mailbox)
  %has.failed = icmp eq $ulong %thread, -1
  br i1 %has.failed, label %free, label %succeed
succeed:
  ret i1 true
free:
  call void @PyThread_release_lock(ptr %lock)
  call void @PyThread_free_lock(ptr %lock)
  br label %fail
fail:
  ret i1 false
}

; Withdraw the offers that were not taken, and wait for the workers that took one.
define internal void @await_helpers(ptr %worker, ptr %job) {
entry:
  %workers = load i64, ptr @workers
  %mailboxes = load ptr, ptr @mailboxes
  %helpers = getelementptr %Job, ptr %job, i64 0, i32 3
  %offer = ptrtoint ptr %job to i64
  br label %next
next:
  %n = phi i64 [0, %entry], [%following, %withdraw]
  %is.last = icmp eq i64 %n, %workers
  br i1 %is.last, label %wait, label %withdraw
withdraw:
  %mailbox = getelementptr %Mailbox, ptr %mailboxes, i64 %n
  %attempt = cmpxchg ptr %mailbox, i64 %offer, i64 1 monotonic monotonic
  %is.withdrawn = extractvalue {i64, i1} %attempt, 1
  %fewer = zext i1 %is.withdrawn to i64
  atomicrmw sub ptr %helpers, i64 %fewer monotonic
  %following = add i64 %n, 1
  br label %next
wait:
  %spins = phi i64 [0, %next], [%more, %spin], [%spins, %rest]
  %left = load atomic i64, ptr %helpers acquire, align 8
  %is.done = icmp eq i64 %left, 0
  br i1 %is.done, label %done, label %idle
idle:
  %is.tired = icmp eq i64 %spins, $spins
  br i1 %is.tired, label %rest, label %spin
spin:
  $pause
  %more = add i64 %spins, 1
  br label %wait
rest:
  call void @nap()
  call void @attend_to_python(ptr %worker, ptr %job, i64 255)
  br label %wait
done:
  ret void
}

; Sleep for about 50 microseconds, on a lock that is never released.
define internal void @nap() {
  %lock = load ptr, ptr @held_lock
  call i32 @PyThread_acquire_lock_timed(ptr %lock, i64 50, i32 0)
  ret void
}

; A worker's life: spin for a while, sleep until woken, and take what is offered.
define internal void @serve(ptr %mailbox) {
entry:
  %worker = alloca %Worker
  %lock.at = getelementptr %Mailbox, ptr %mailbox, i64 0, i32 1
  %lock = load ptr, ptr %lock.at
  br label %fresh
fresh:
  br label %look
look:
  %spins = phi i64 [0, %fresh], [%more, %spin]
  %state = load atomic i64, ptr %mailbox monotonic, align 8
  %is.offer = icmp ugt i64 %state, 3
  br i1 %is.offer, label %take, label %idle
idle:
  %is.tired = icmp eq i64 %spins, $spins
  br i1 %is.tired, label %yawn, label %spin
spin:
  $pause
  %more = add i64 %spins, 1
  br label %look
yawn:
  %dozing = cmpxchg ptr %mailbox, i64 1, i64 2 release monotonic
  %may.sleep = extractvalue {i64, i1} %dozing, 1
  br i1 %may.sleep, label %sleep, label %fresh
sleep:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %fresh
take:
  %taking = cmpxchg ptr %mailbox, i64 %state, i64 3 acquire monotonic
  %is.taken = extractvalue {i64, i1} %taking, 1
  br i1 %is.taken, label %run, label %fresh
run:
  %job = inttoptr i64 %state to ptr
  %mailboxes = load i64, ptr @mailboxes
  %address = ptrtoint ptr %mailbox to i64
  %distance = sub i64 %address, %mailboxes
  %index = udiv i64 %distance, 128
  %rank = add i64 %index, 1
  call void @enlist(ptr %worker, ptr %job, ptr null)
  call void @work(ptr %worker, ptr %job, i64 %rank)
  store atomic i64 1, ptr %mailbox release, align 8
  %helpers = getelementptr %Job, ptr %job, i64 0, i32 3
  atomicrmw sub ptr %helpers, i64 1 release
  br label %fresh
}
