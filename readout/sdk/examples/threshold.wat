;; A function for the fleet that drops the hits whose charge is below 1000 counts. docs/fleet.md gives the
;; byte layout of a hit.
;;
;;   wat2wasm threshold.wat
(module
  (memory (export "memory") 1)
  (func (export "buffer") (result i32) (i32.const 0))
  (func (export "process") (param $count i32)
    (local $record i32)
    (loop $next
      (if (i32.lt_s (i32.load offset=12 (local.get $record)) (i32.const 1000))
        (then (i32.store offset=12 (local.get $record) (i32.const -1))))
      (local.set $record (i32.add (local.get $record) (i32.const 16)))
      (br_if $next (local.tee $count (i32.sub (local.get $count) (i32.const 1)))))))
