
; Replays a graph: an interpreter of the steps that graphs.py writes, which runs without the GIL.

; The operation and its operands:
;   0 end
;   1 launch      the %Kernel, the words, and the Python function that takes records
;   2 copy        the target, the source, the size
;   3 fill        the target, the word, the word's size, and the bytes, number and pitch of the rows
;   4 call C      the function, its argument
;   5 call Python the function
;   6 jump        by so many steps, if the uint32 at an address has a value
%Step = type { i64, i64, i64, i64, i64, i64, i64 }

declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)
declare ptr @PyObject_CallNoArgs(ptr)

; replay(steps: bytes, most_words: int, unused, cancel: int, unused), which is how queues launch.
define ptr @replay(ptr %self, ptr %args, i64 %count) {
entry:
  %worker = alloca %Worker
  %five = load [5 x ptr], ptr %args
  %steps.object = extractvalue [5 x ptr] %five, 0
  %words.object = extractvalue [5 x ptr] %five, 1
  %cancel.object = extractvalue [5 x ptr] %five, 3
  %steps = call ptr @PyBytes_AsString(ptr %steps.object)
  %most.words = call i64 @PyLong_AsUnsignedLongLongMask(ptr %words.object)
  %cancel.number = call i64 @PyLong_AsUnsignedLongLongMask(ptr %cancel.object)
  %cancel = inttoptr i64 %cancel.number to ptr
  %job.end = getelementptr %Job, ptr null, i64 0, i32 9, i64 %most.words
  %size = ptrtoint ptr %job.end to i64
  %job = call ptr @calloc(i64 %size, i64 1)
  %is.refused = icmp eq ptr %job, null
  br i1 %is.refused, label %starved, label %begin
starved:
  %error = call ptr @PyErr_NoMemory()
  ret ptr %error
begin:
  %state = getelementptr %Job, ptr %job, i64 0, i32 2
  %pending.at = getelementptr %Job, ptr %job, i64 0, i32 5
  %cancel.at = getelementptr %Job, ptr %job, i64 0, i32 8
  %words = getelementptr %Job, ptr %job, i64 0, i32 9
  %thread.at = getelementptr %Worker, ptr %worker, i64 0, i32 5
  %polls.at = getelementptr %Worker, ptr %worker, i64 0, i32 6
  %raised.at = getelementptr %Worker, ptr %worker, i64 0, i32 7
  %outer.at = getelementptr %Worker, ptr %worker, i64 0, i32 9
  store ptr %cancel, ptr %cancel.at
  call void @enlist(ptr %worker, ptr %job, ptr null)
  %thread = call ptr @PyEval_SaveThread()
  br label %fetch
fetch:
  %at = phi ptr [%steps, %begin], [%following, %go.on]
  %age = phi i64 [0, %begin], [%next.age, %go.on]  ; In fuel, since Python was last attended to.
  %step = load %Step, ptr %at
  %operation = extractvalue %Step %step, 0
  %a = extractvalue %Step %step, 1
  %b = extractvalue %Step %step, 2
  %c = extractvalue %Step %step, 3
  %a.at = inttoptr i64 %a to ptr
  %b.at = inttoptr i64 %b to ptr
  switch i64 %operation, label %end [
    i64 1, label %launch  i64 2, label %copy  i64 3, label %fill
    i64 4, label %call.c  i64 5, label %call.python  i64 6, label %jump ]
launch:
  %word.count.at = getelementptr %Kernel, ptr %a.at, i64 0, i32 5
  %word.count = load i64, ptr %word.count.at
  %word.bytes = mul i64 %word.count, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %words, ptr %b.at, i64 %word.bytes, i1 false)
  %take = inttoptr i64 %c to ptr
  call void @enlist(ptr %worker, ptr %job, ptr %take)
  store ptr %thread, ptr %outer.at
  call void @run(ptr %worker, ptr %job, ptr %a.at, ptr %cancel)
  %polls = load i64, ptr %polls.at
  %tanks = mul i64 %polls, $later_fuel
  %launch.fuel = add i64 %tanks, $first_fuel
  br label %done
copy:
  call void @llvm.memmove.p0.p0.i64(ptr %a.at, ptr %b.at, i64 %c, i1 false)
  br label %done
fill:
  %filled = call i64 @fill(ptr %at)
  br label %done
call.c:
  call void %a.at(ptr %b.at)
  br label %done
call.python:
  call void @PyEval_RestoreThread(ptr %thread)
  %returned = call ptr @PyObject_CallNoArgs(ptr %a.at)
  call void @Py_DecRef(ptr %returned)
  call ptr @PyEval_SaveThread()
  %has.failed = icmp eq ptr %returned, null
  %failure = zext i1 %has.failed to i64
  store i64 %failure, ptr %raised.at
  br label %done
jump:
  %word = load i32, ptr %b.at
  %value = zext i32 %word to i64
  %is.taken = icmp eq i64 %value, %c
  %jumped = select i1 %is.taken, i64 %a, i64 1
  br label %done
done:
  %distance = phi i64 [1, %launch], [1, %copy], [1, %fill], [1, %call.c], [1, %call.python], [%jumped, %jump]
  %fuel = phi i64 [%launch.fuel, %launch], [%c, %copy], [%filled, %fill], [$later_fuel, %call.c], [$later_fuel, %call.python], [100, %jump]
  %older = add i64 %age, %fuel
  %is.due = icmp ugt i64 %older, $replay_fuel
  %pending = load atomic i64, ptr %pending.at monotonic, align 8
  %has.records = icmp ne i64 %pending, 0
  %must.attend = or i1 %is.due, %has.records
  br i1 %must.attend, label %attend, label %go.on
attend:
  store ptr %thread, ptr %thread.at
  call void @attend_to_python(ptr %worker, ptr %job, i64 0)
  br label %go.on
go.on:
  %next.age = phi i64 [%older, %done], [0, %attend]
  %following = getelementptr %Step, ptr %at, i64 %distance
  %how = load i64, ptr %state
  %raised = load i64, ptr %raised.at
  %trouble = or i64 %how, %raised
  %is.fine = icmp eq i64 %trouble, 0
  br i1 %is.fine, label %fetch, label %end
end:
  call void @PyEval_RestoreThread(ptr %thread)
  %result = call ptr @conclude(ptr %worker, ptr %job)
  ret ptr %result
}

; Carry out a fill, and give its bytes. Each row starts as one word, and doubles.
define internal i64 @fill(ptr %at) {
entry:
  %step = load %Step, ptr %at
  %target = extractvalue %Step %step, 1
  %word = extractvalue %Step %step, 2
  %word.size = extractvalue %Step %step, 3
  %length = extractvalue %Step %step, 4
  %rows = extractvalue %Step %step, 5
  %pitch = extractvalue %Step %step, 6
  %word.at = getelementptr %Step, ptr %at, i64 0, i32 2
  %byte = trunc i64 %word to i8
  %is.byte = icmp eq i64 %word.size, 1
  br label %row
row:
  %number = phi i64 [0, %entry], [%next.number, %next]
  %offset = mul i64 %number, %pitch
  %address = add i64 %target, %offset
  %start = inttoptr i64 %address to ptr
  br i1 %is.byte, label %bytes, label %seed
bytes:
  call void @llvm.memset.p0.i64(ptr %start, i8 %byte, i64 %length, i1 false)
  br label %next
seed:
  call void @llvm.memcpy.p0.p0.i64(ptr %start, ptr %word.at, i64 %word.size, i1 false)
  br label %double
double:
  %have = phi i64 [%word.size, %seed], [%grown, %double]
  %missing = sub i64 %length, %have
  %cached = call i64 @llvm.umin.i64(i64 %have, i64 16384)
  %more = call i64 @llvm.umin.i64(i64 %cached, i64 %missing)
  %rest = getelementptr i8, ptr %start, i64 %have
  call void @llvm.memcpy.p0.p0.i64(ptr %rest, ptr %start, i64 %more, i1 false)
  %grown = add i64 %have, %more
  %is.full = icmp eq i64 %grown, %length
  br i1 %is.full, label %next, label %double
next:
  %next.number = add i64 %number, 1
  %is.last = icmp eq i64 %next.number, %rows
  br i1 %is.last, label %done, label %row
done:
  %all = mul i64 %length, %rows
  ret i64 %all
}
