
; Gives the blocks of clusters their turns. The runtime claims whole clusters, and so takes the
; launch's grid to be in clusters. A cooperative grid runs in passes, each like a launch of its own
; that any free worker may join: no thread ever waits for one that has not begun.

%Team = type {
  [4 x i64],  ; 0: the geometry
  i64,        ; 1: the bytes from one block's scratch memory to the next
  i64,        ; 2: the blocks in a cluster
  ptr,        ; 3: the memory of all blocks if the grid is cooperative, or else null
  i64,        ; 4: the barrier that this pass opens, if any
  i64         ; 5: the states that blocks have been left in by this pass
}
%Block = type { i64, i64 }  ; Its state, and the point at which it goes on.

; Run each cluster to its end, or in a cooperative grid until it waits for another.
define void @run_clusters(ptr %worker, ptr %launch, ptr %scratch, i64 %first, i64 %last) nounwind {
entry:
  %fixed.at = getelementptr %Team, ptr %launch, i64 0, i32 1
  %fixed = load {i64, i64, ptr, i64}, ptr %fixed.at
  %distance = extractvalue {i64, i64, ptr, i64} %fixed, 0
  %size = extractvalue {i64, i64, ptr, i64} %fixed, 1
  %grid = extractvalue {i64, i64, ptr, i64} %fixed, 2
  %opened = extractvalue {i64, i64, ptr, i64} %fixed, 3
  %is.cooperative = icmp ne ptr %grid, null
  %cluster.bytes = mul i64 %size, %distance
  br label %begin
begin:
  %cluster = phi i64 [%first, %entry], [%next.cluster, %leave]
  %left.before = phi i64 [0, %entry], [%left, %leave]
  %offset = mul i64 %cluster, %cluster.bytes
  %own = getelementptr i8, ptr %grid, i64 %offset
  %memory = select i1 %is.cooperative, ptr %own, ptr %scratch
  br i1 %is.cooperative, label %round, label %reset
reset:
  %at = phi i64 [0, %begin], [%next.at, %reset]
  %fresh = getelementptr i8, ptr %memory, i64 %at
  store %Block {i64 $ready, i64 0}, ptr %fresh
  %next.at = add i64 %at, %distance
  %is.reset = icmp eq i64 %next.at, %cluster.bytes
  br i1 %is.reset, label %round, label %reset
round:
  %open = phi i64 [%opened, %begin], [0, %reset], [0, %unsettled], [$cluster_barrier, %settled]
  %is.stuck = phi i1 [false, %begin], [false, %reset], [false, %unsettled], [%is.split, %settled]
  br label %look
look:
  %rank = phi i64 [0, %round], [%next.rank, %note]
  %seen.before = phi i64 [0, %round], [%seen, %note]
  %start = mul i64 %rank, %distance
  %block = getelementptr i8, ptr %memory, i64 %start
  %state = load i64, ptr %block
  %is.free = icmp ule i64 %state, $yielded
  %is.released = icmp eq i64 %state, %open
  %may.go = or i1 %is.free, %is.released
  br i1 %may.go, label %run, label %note
run:
  %point.at = getelementptr %Block, ptr %block, i64 0, i32 1
  %point = load i64, ptr %point.at
  %from = select i1 %is.stuck, i64 $stuck, i64 %point
  store i64 $failed, ptr %block
  call void @kernel(ptr %worker, ptr %launch, ptr %block, i64 %cluster, i64 %rank, i64 %from)
  %reached = load i64, ptr %block
  %has.failed = icmp eq i64 %reached, $failed
  br i1 %has.failed, label %done, label %note
note:
  %now = phi i64 [%state, %look], [%reached, %run]
  %seen = or i64 %seen.before, %now
  %next.rank = add i64 %rank, 1
  %is.round = icmp eq i64 %next.rank, %size
  br i1 %is.round, label %decide, label %look
decide:
  %yielders = and i64 %seen, $yielded
  %is.settled = icmp eq i64 %yielders, 0
  br i1 %is.settled, label %settled, label %unsettled
unsettled:  ; What a block waits for may be the work of another cluster.
  br i1 %is.cooperative, label %leave, label %round
settled:  ; If some blocks are at each kind of barrier, neither can complete.
  %at.grid = and i64 %seen, $grid_barrier
  %is.split = icmp ne i64 %at.grid, 0
  %at.cluster = and i64 %seen, $cluster_barrier
  %can.open = icmp ne i64 %at.cluster, 0
  br i1 %can.open, label %round, label %leave
leave:
  %left = or i64 %left.before, %seen
  %next.cluster = add i64 %cluster, 1
  %is.last = icmp eq i64 %next.cluster, %last
  br i1 %is.last, label %finish, label %begin
finish:
  br i1 %is.cooperative, label %tell, label %done
tell:
  %left.at = getelementptr %Team, ptr %launch, i64 0, i32 5
  atomicrmw or ptr %left.at, i64 %left monotonic
  br label %done
done:
  ret void
}

; Prepare the next pass over a cooperative grid, and tell whether there is one.
define i1 @next_pass(ptr %launch) nounwind {
  %opened.at = getelementptr %Team, ptr %launch, i64 0, i32 4
  %left.at = getelementptr %Team, ptr %launch, i64 0, i32 5
  %left = load i64, ptr %left.at
  store i64 0, ptr %left.at
  %yielders = and i64 %left, $yielded
  %is.settled = icmp eq i64 %yielders, 0
  %opened = select i1 %is.settled, i64 $grid_barrier, i64 0
  store i64 %opened, ptr %opened.at
  %is.unfinished = icmp ne i64 %left, $ended
  ret i1 %is.unfinished
}
